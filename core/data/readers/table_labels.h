#pragma once

#include "core/data/readers/readers.h"

namespace halay::readers {

/// A table's labels are read as names. This makes them numbers if that is what they are, and
/// refuses slips among them with an InputError without the file's name.
void settle_labels(Labels& labels, char decimal_mark, const Request& request);

}  // namespace halay::readers

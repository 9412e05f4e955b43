#pragma once

#include "core/data/readers/readers.h"

namespace halay::readers {

/// A table's labels are first read as names. This converts them to numbers if they are numeric. For
/// a likely typo it throws an InputError that does not name the file.
void parse_labels(Labels& labels, char decimal_mark, const Request& request);

}  // namespace halay::readers

#pragma once

#include "core/data/readers/readers.h"

namespace halay::readers {

/// A table's labels are first read as names. This converts them to numbers if they are numeric. For
/// a likely typo it throws an InputError that does not name the file.
void parse_labels(Labels& labels, char decimal_mark, const Request& request);

/// Throws InputError if the last row's first target is the sum of those above, as in a
/// spreadsheet's row of totals.
void refuse_row_of_totals(const Labels& labels);

}  // namespace halay::readers

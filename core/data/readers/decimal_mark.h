#pragma once

#include "core/data/readers/table_header.h"

namespace halay::readers {

/// Returns the decimal mark of the columns in use, '.' or ',', or 0 if no cell depends on it. If
/// the table is ambiguous, throws an InputError that does not name the file.
char find_decimal_mark(std::string_view text, const TableHeader& header, const Request& request);

}  // namespace halay::readers

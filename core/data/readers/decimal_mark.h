#pragma once

#include "core/data/readers/table_header.h"

namespace halay::readers {

/// '.' or ',', by the columns in use; 0 if no cell depends on it. Throws an InputError without the
/// file's name if the table leaves it in doubt.
char find_decimal_mark(std::string_view text, const TableHeader& header, const Request& request);

}  // namespace halay::readers

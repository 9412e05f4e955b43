#include "core/data/readers/decimal_mark.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

struct Evidence {
  /// A decimal mark that some cell uses unambiguously, or 0.
  char certain = 0;
  /// `doubtful` holds the marks that could also be thousands separators, as in "1.250". `doubt` is
  /// an error message about one such cell.
  std::set<char> doubtful;
  std::string doubt;
};

Evidence gather(const TableHeader& header, bool is_format_1) {
  std::set<std::size_t> used(header.inputs.begin(), header.inputs.end());
  used.insert(header.label_columns.begin(), header.label_columns.end());
  // In a comma-separated file, a quoted "1,2" could also be a list. So an unambiguous decimal point
  // in any cell takes precedence over it.
  const bool trusts_commas = is_format_1 || header.rows.delimiter() != ',';
  Evidence found;
  for (CsvRows rows = header.rows; rows.next();) {
    for (std::size_t column = 0; column < rows.cells().size(); ++column) {
      const std::string& cell = rows.cells()[column];
      const char mark = is_format_1 || used.contains(column) ? decimal_mark_in(cell) : '\0';
      if (mark == '.' || (mark == ',' && trusts_commas)) return {mark};
      if (mark == ',') found.certain = mark;
      if (mark != '?' || !found.doubtful.insert(cell[cell.find_first_of(".,")]).second) continue;
      found.doubt = fmt::format("line {}: {} may have a decimal mark or a thousands separator",
                                rows.line(), quoted_start(cell));
    }
  }
  return found;
}

}  // namespace

char find_decimal_mark(std::string_view text, const TableHeader& header, const Request& request) {
  if (!header.rows.has_lines()) return 0;
  if (request.options.decimal_mark != 0) return request.options.decimal_mark;
  const char delimiter = header.rows.delimiter();
  if (delimiter == ',' && text.find('"') == std::string_view::npos) return '.';
  const Evidence found = gather(header, request.continues_format_1());
  if (found.doubtful.empty() || (found.certain != 0 && !found.doubtful.contains('.')))
    return found.certain;

  const char only =
      found.doubtful.size() == 1 && found.certain == 0 ? *found.doubtful.begin() : '\0';
  if (only == '.' && (delimiter == ',' || request.format() == 1)) return '.';
  const std::string saved = request.earlier() ? request.earlier()->decimal_mark : "";
  // Spreadsheets separate cells with semicolons in the locales whose decimal mark is the comma.
  const bool suggests_comma = only == ',' && delimiter == ';';
  if (suggests_comma && saved != ".") return ',';
  if (!suggests_comma && !saved.empty()) return saved[0];
  throw InputError(found.doubt + "; give --decimal-mark point or comma");
}

}  // namespace halay::readers

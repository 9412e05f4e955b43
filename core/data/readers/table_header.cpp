#include "core/data/readers/table_header.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

constexpr int kRowsToSearch = 100;

/// Returns the key by which column names are compared. It ignores case, spaces, underscores and the
/// way that accents are encoded.
std::string key_of(std::string_view name) {
  std::string key = folded(name);
  std::erase_if(key, [](char letter) {
    return letter == ' ' || letter == '_' || letter == '\n' || letter == '\r';
  });
  return key;
}

struct Candidate {
  /// The next row of this reader is the header.
  CsvRows rows;
  bool is_named = false;
  std::ptrdiff_t width = 0;
};

/// Looks for the header among the first rows. It is the widest row that has a cell matching `key`,
/// and any rows above it are a title. If no row matches, it is the first row with several cells.
void find_candidate(CsvRows rows, const std::optional<std::string>& key, bool is_format_1,
                    std::optional<Candidate>& best) {
  std::ptrdiff_t widest = 0;
  for (int count = 0; count < kRowsToSearch; ++count) {
    const CsvRows before = rows.without_cells();
    if (!rows.next()) return;
    const std::vector<std::string>& cells = rows.cells();
    const std::ptrdiff_t width = std::ssize(cells) - std::count(cells.begin(), cells.end(), "");
    // A data row can match `key` too, if a class has the same name as its column. Such a row may be
    // one cell wider than the header, which may have no name for the index.
    const bool may_be_data =
        !is_format_1 && widest > 1 && width <= widest + 1 &&
        (best->is_named || std::any_of(cells.begin(), cells.end(), [](const auto& cell) {
           return parse_number(cell, '.').has_value();
         }));
    const bool is_named = key && !may_be_data &&
                          std::any_of(cells.begin(), cells.end(),
                                      [&](const auto& cell) { return key_of(cell) == key; });
    if ((is_named || widest < 2) &&
        (!best || std::pair(is_named, width) > std::pair(best->is_named, best->width)))
      best = {before, is_named, width};
    widest = std::max(widest, width);
  }
}

/// Tries each delimiter, and keeps the one that gives the best header.
Candidate find_header(std::string_view text, const std::optional<std::string>& column,
                      const Request& request) {
  const std::optional<std::string> key = column ? std::optional(key_of(*column)) : std::nullopt;
  const bool expects_decimal_commas = request.options.decimal_mark == ',' ||
                                      (request.earlier() && request.earlier()->decimal_mark == ",");
  std::optional<Candidate> best;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    std::optional<Candidate> own;
    try {
      find_candidate(CsvRows(text, delimiter), key, request.continues_format_1(), own);
    } catch (const TooManyCells&) {
      if ((!best || !best->is_named) && (!own || !own->is_named)) throw;
    } catch (const InputError&) {  // The delimiter is wrong, or a later read reports the error.
    }
    if (!own) continue;
    // Commas may be decimal marks and not delimiters, in a row of numbers or below a header of one
    // cell. Another delimiter then wins.
    const bool beats_commas =
        best && best->rows.delimiter() == ',' &&
        (best->width == 1 ? expects_decimal_commas && own->is_named : !key && own->width > 1);
    if (!best || beats_commas ||
        std::pair(own->is_named, own->width) > std::pair(best->is_named, best->width))
      best = own;
  }
  if (!best) throw InputError("has no header row");
  return *best;
}

/// Returns whether the names are 0, 1, 2 and so on, as pandas names an array's columns. An unnamed
/// index column may come first.
bool counts_from_zero(const std::vector<std::string>& names) {
  const std::size_t first = names[0].empty() ? 1 : 0;
  for (std::size_t column = first; column < names.size(); ++column) {
    if (names[column] != std::to_string(column - first)) return false;
  }
  return true;
}

}  // namespace

TableHeader::TableHeader(std::string_view text, const Request& request, bool has_lines)
    : rows(has_lines ? CsvRows(text, ',') : CsvRows::of_records(text)) {
  const DataOptions& options = request.options;
  const std::optional<Schema>& earlier = request.earlier();
  label = options.known && !options.known->label.empty() ? options.known->label : options.label;
  follows_weights = earlier && !earlier->columns.empty();
  is_headerless = options.no_header || (options.known && options.known->headerless_columns > 0);
  if (has_lines) {
    find_names(text, request);
  } else {
    rows.next();
    names = rows.cells();
    if (is_headerless) name_by_number(request);
  }
  choose_columns(request);
}

void TableHeader::find_names(std::string_view text, const Request& request) {
  const std::optional<Schema>& known = request.options.known;
  std::string sought = known && follows_weights ? known->columns[0] : label;
  if (const std::vector<std::string> parts = split_list(label);
      sought == label && parts.size() > 1 && !find_header(text, label, request).is_named)
    sought = parts[0];
  // A column name that is a number cannot locate the header, because any data row may hold it too.
  const std::optional<double> number =
      request.continues_format_1() ? std::nullopt : number_in_name(sought);
  rows = find_header(text, is_headerless || number ? std::nullopt : std::optional(sought), request)
             .rows;
  CsvRows first = rows;
  first.next();
  names = first.cells();
  const std::int64_t width = std::ssize(names);
  if (is_headerless) return name_by_number(request);
  if (number && !known && *number < static_cast<double>(width) && !counts_from_zero(names)) {
    throw InputError(
        fmt::format("line {} may be a header or a row of data, as --label {} is a column's number; "
                    "give --no-header if it is data, or else name the column",
                    first.line(), label));
  }
  rows = first;
  // R's write.table quotes its names, and writes no header cell at all for the index column.
  if (text.starts_with('"') && first.next() && std::ssize(first.cells()) == width + 1 &&
      !first.cells().back().empty())
    names.insert(names.begin(), "");
}

void TableHeader::name_by_number(const Request& request) {
  const std::optional<Schema>& known = request.options.known;
  const std::vector<std::string> labels = split_list(label);
  const std::int64_t width = std::ssize(names);
  const bool lacks_labels =
      !request.labels && known && width == known->headerless_columns - std::ssize(labels);
  if (known && known->headerless_columns > 0 && !lacks_labels &&
      width != known->headerless_columns) {
    throw InputError(fmt::format("has {}, but the table for training had {} and no header",
                                 counted(width, "column"), known->headerless_columns));
  }
  for (std::int64_t column = 0, place = 0; column < width; ++column, ++place) {
    while (lacks_labels && std::count(labels.begin(), labels.end(), std::to_string(place)) > 0)
      ++place;
    names[column] = std::to_string(place);
  }
}

std::size_t TableHeader::take(const std::string& name, std::string_view hint) {
  if (const auto node = left_.extract(key_of(name))) return node.mapped();
  std::vector<std::string> found(names.size());
  std::transform(names.begin(), names.end(), found.begin(), quoted_start);
  const bool is_sure = is_headerless || !rows.has_lines() || (names.size() > 1 && rows.line() == 1);
  throw InputError(fmt::format(
      "has no column {}{}; {} {}{}{}", quoted_start(name), hint,
      is_headerless ? "its columns are" : rows.place() + " has", abridged(found, 8),
      is_sure ? "" : fmt::format("; the header must be among the first {} rows", kRowsToSearch),
      !is_headerless && parse_number(names[0], '.') ? "; if that is data, give --no-header" : ""));
}

std::vector<std::string> TableHeader::names_among(std::span<const std::string> parts) const {
  std::vector<std::string> joined;
  while (!parts.empty()) {
    std::size_t count = parts.size();
    const auto name = [&] { return fmt::to_string(fmt::join(parts.first(count), ",")); };
    while (count > 1 && !left_.contains(key_of(name()))) --count;
    joined.push_back(name());
    parts = parts.subspan(count);
  }
  return joined;
}

/// Only training and `predict --id` need the column. Other tables may lack the one that the weights
/// remember.
void TableHeader::find_id(const Request& request) {
  const DataOptions& options = request.options;
  const std::string& id =
      options.id.empty() && request.earlier() ? request.earlier()->id : options.id;
  const bool is_needed = !options.id.empty() && (!options.known || !request.labels);
  if (id.empty() || (!is_needed && !left_.contains(key_of(id)))) return;
  id_column = take(id, " (--id names it)");
  // The weights decide what the inputs are, and may take this column too.
  if (follows_weights) left_[key_of(id)] = *id_column;
}

/// A column that has none of the names stands for one that was renamed, and takes a place that is
/// left.
void TableHeader::order_labels_like(const std::vector<std::string>& targets) {
  for (std::size_t place = 0; place < std::min(targets.size(), label_columns.size()); ++place) {
    const auto found = std::find_if(
        label_columns.begin(), label_columns.end(),
        [&](std::size_t column) { return key_of(names[column]) == key_of(targets[place]); });
    if (found != label_columns.end()) std::swap(*found, label_columns[place]);
  }
}

void TableHeader::choose_columns(const Request& request) {
  std::optional<std::size_t> repeated;
  for (std::size_t column = 0; column < names.size(); ++column) {
    if (!names[column].empty() && !left_.emplace(key_of(names[column]), column).second)
      repeated = column;
  }
  const std::vector<std::string> parts = split_list(label);
  for (const std::string& name : parts.size() > 1 && !left_.contains(key_of(label))
                                     ? names_among(parts)
                                     : std::vector{label}) {
    if (request.labels) label_columns.push_back(take(name, " (--label names the target)"));
    left_.erase(key_of(name));
  }
  if (request.options.known) order_labels_like(request.options.known->target_columns);
  if (repeated)
    throw InputError(
        fmt::format("{}: two columns are named {}", rows.place(), quoted_start(names[*repeated])));
  find_id(request);
  const DataOptions& options = request.options;
  if (!options.known || !follows_weights) {
    for (const std::string& name : names_among(options.drop_columns)) {
      if (!id_column || key_of(name) != key_of(names[*id_column])) take(name, " to drop");
    }
  }
  if (follows_weights) {
    for (const std::string& name : request.earlier()->columns)
      names[inputs.emplace_back(take(name, ", which the model takes"))] = name;
    for (const auto& entry : left_) {
      if (entry.second != id_column) unused.push_back(names[entry.second]);
    }
    return;
  }
  for (const auto& entry : left_) inputs.push_back(entry.second);
  std::sort(inputs.begin(), inputs.end());
  if (inputs.empty()) throw InputError("has no column beside its label");
}

bool is_named_like_index(const std::string& name) {
  static const std::set<std::string> keys{"#",        "id",       "idx",   "index",  "level0",
                                          "no",       "nr",       "row",   "rowid",  "rowindex",
                                          "rowname",  "rownames", "rowno", "rownum", "rownumber",
                                          "serialno", "slno",     "sno"};
  std::string key = key_of(name);
  std::erase(key, '.');
  // This matches "PassengerId" and "sample_id", but not "acid" or "LIPID".
  const std::string lower = lower_case(name);
  const char before = name.size() > 2 ? name[name.size() - 3] : 'A';
  const bool ends_in_id =
      lower.ends_with("id") && (before == '_' || before == ' ' || before == '-' || before == '.' ||
                                (before >= 'a' && name[name.size() - 2] == 'I'));
  return keys.contains(key) || key.starts_with("unnamed:") || name == "...1" || ends_in_id;
}

}  // namespace halay::readers

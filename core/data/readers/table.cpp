#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/array_labels.h"
#include "core/data/readers/decimal_mark.h"
#include "core/data/readers/table_labels.h"
#include "core/data/readers/table_source.h"
#include "core/io/encoding.h"
#include "core/io/parquet_file.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

// This file turns a table's cells into labels, and into columns of numbers or words.
namespace halay::readers {
namespace {

/// Gives each distinct word an index, in order of first use.
class WordList {
 public:
  double place_of(std::string word, std::vector<std::string>& words) {
    const auto [entry, is_new] = places_.try_emplace(std::move(word), places_.size());
    if (is_new) words.push_back(entry->first);
    return static_cast<double>(entry->second);
  }

 private:
  std::unordered_map<std::string, std::size_t> places_;
};

/// Returns whether most values are one more than the value before. Not all need be, because the
/// numbering restarts where tables were concatenated.
bool mostly_counts_up(const std::vector<double>& values) {
  std::size_t steps = 0;
  for (std::size_t row = 1; row < values.size(); ++row)
    steps += values[row] == values[row - 1] + 1 ? 1 : 0;
  return 10 * steps >= 8 * values.size();
}

bool are_row_ids(std::vector<double> values) {
  if (std::any_of(values.begin(), values.end(),
                  [](double value) { return value != std::floor(value); }))
    return false;
  if (mostly_counts_up(values)) return true;
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end();
}

/// Returns the unit after a number, such as "kg" in "12.5 kg", or "" if the cell has another form.
std::string unit_in(const std::string& cell) {
  const std::size_t end = cell.find_first_not_of("0123456789+-., ");
  const bool is_unit = end > 0 && end != std::string::npos && cell.find(':') == std::string::npos &&
                       cell.find_first_of("0123456789", end + 3) == std::string::npos;
  return is_unit ? cell.substr(end) : "";
}

class Table {
 public:
  Table(std::string_view text, const Request& request, bool has_lines)
      : request_(request),
        options_(request.options),
        header_(text, request, has_lines),
        rows_(header_.rows),
        is_image_(options_.input == InputKind::kImages ||
                  (options_.known && options_.known->sample.size() == 3)),
        prepares_(options_.known
                      ? !options_.known->encodings.empty()
                      : options_.prepare && !is_image_ && options_.input != InputKind::kIds) {
    shown_mark_ = find_decimal_mark(text, header_, request);
    decimal_mark_ = shown_mark_ == 0 ? '.' : shown_mark_;
  }

  /// Throws InputError if one of these columns is used. `types` has their types by their names.
  void refuse_to_use(const std::map<std::string, std::string>& types) const {
    std::vector<std::size_t> used = header_.inputs;
    used.insert(used.end(), header_.label_columns.begin(), header_.label_columns.end());
    if (header_.id_column) used.push_back(*header_.id_column);
    for (const std::size_t column : used) {
      const std::string& name = header_.rows.cells()[column];
      if (!types.contains(name)) continue;
      throw InputError(
          fmt::format("column {} holds {}, and not numbers or words; give it to --drop-columns",
                      quoted_start(name), printable(types.at(name))));
    }
  }

  RawData read(const Path& path) {
    Labels labels{.source = path};
    read_numbers(labels);
    read_words();
    if (header_.label_columns.size() > 1) {
      labels = several_targets(path);
    } else {
      parse_labels(labels, decimal_mark_, request_);
    }
    // A stored run goes on with the rows that it began with.
    if (!options_.known && request_.format() > 1) refuse_row_of_totals(labels);
    leave_out_columns();

    RawData data;
    for (const Column& column : columns_) data.schema.columns.push_back(column.name);
    data.schema.label = header_.label;
    if (header_.id_column) data.schema.id = header_.names[*header_.id_column];
    if (header_.is_headerless) data.schema.headerless_columns = std::ssize(header_.names);
    if (shown_mark_ != 0) data.schema.decimal_mark = shown_mark_;
    if (!header_.unused.empty() && !options_.known)
      remarks_.push_back("the starting weights do not take these columns: " +
                         abridged(header_.unused, 20));
    data.train = {path, is_image_ ? as_images(path) : table_source(std::move(columns_), remarks_),
                  std::move(labels), std::move(ids_)};
    return data;
  }

 private:
  /// Returns whether this input holds words, if the saved weights or the options decide that.
  /// Returns nothing if the cells must decide.
  std::optional<bool> is_known_as_words(std::size_t input) const {
    if (!prepares_) return false;
    if (!header_.follows_weights) return std::nullopt;
    const std::vector<ColumnEncoding>& encodings = request_.earlier()->encodings;
    return !encodings.empty() && !encodings[input].words.empty();
  }

  /// Reads the labels and the numeric cells. It marks the other columns for `read_words`.
  void read_numbers(Labels& labels) {
    for (const std::size_t column : header_.inputs) {
      has_words_.push_back(is_known_as_words(columns_.size()).value_or(false));
      columns_.push_back({header_.names[column]});
    }
    std::vector<std::int64_t> lines;
    WordList names;
    std::vector<double> places;
    while (rows_.next()) {
      check_width();
      if (lines.size() == lines.capacity()) require_room_to_grow(lines.size());
      lines.push_back(rows_.line());
      for (std::size_t input = 0; input < columns_.size(); ++input)
        columns_[input].values.push_back(has_words_[input] ? NAN : number_in(input));
      if (header_.id_column) ids_.push_back(cell_in(*header_.id_column));
      for (const std::size_t column : header_.label_columns) {
        const std::string& label = cell_in(column);
        if (label.empty()) reject_cell(column, "the cell is empty");
        if (header_.label_columns.size() > 1) {
          add_target(column);
        } else {
          places.push_back(names.place_of(composed(label), labels.names));
        }
      }
    }
    labels.values = std::move(places);
    if (lines.empty()) throw InputError("has no rows below its header");
    labels.place = [lines = std::move(lines), text = rows_.place_text()](std::size_t row) {
      return text(lines[row]);
    };
  }

  void add_target(std::size_t column) {
    const std::string word = lower_case(cell_in(column));
    const std::optional<double> value = word == "yes" || word == "y" ? 1
                                        : word == "no" || word == "n"
                                            ? 0
                                            : parse_number(cell_in(column), decimal_mark_);
    if (!value)
      reject_cell(column,
                  quoted_start(cell_in(column)) +
                      " is not a number, a yes or a no, as each of several targets must be");
    targets_.append(reinterpret_cast<const char*>(&*value), sizeof(double));
  }

  Labels several_targets(const Path& path) {
    const Shape shape{std::ssize(columns_[0].values), std::ssize(header_.label_columns)};
    Labels labels = labels_of(
        array_in_memory(std::move(targets_), path, {.shape = shape, .item_bytes = sizeof(double)}));
    for (const std::size_t column : header_.label_columns)
      labels.arrays->columns.push_back(header_.names[column]);
    return labels;
  }

  /// Throws std::bad_alloc if the columns have no room to double in size. Otherwise a control
  /// group's memory limit would kill the process without a message.
  void require_room_to_grow(std::size_t rows) const {
    const auto bytes = static_cast<std::int64_t>(rows * (columns_.size() + 3) * sizeof(double));
    if (bytes > 16 << 20 && bytes > free_memory_bytes()) throw std::bad_alloc();
  }

  double number_in(std::size_t input) {
    const std::size_t column = header_.inputs[input];
    const std::string& cell = cell_in(column);
    if (const std::optional<double> value = parse_number(cell, decimal_mark_)) return *value;
    if (is_missing(cell) && prepares_) return NAN;
    if (is_missing(cell)) {
      reject_cell(column,
                  (cell.empty() ? "the cell is empty" : quoted_start(cell) + " is not a number") +
                      std::string("; fill it or remove the row, since this model takes the "
                                  "table as it is"));
    }
    if (is_known_as_words(input)) reject_word(column, "");
    has_words_[input] = true;
    return NAN;
  }

  void read_words() {
    if (std::find(has_words_.begin(), has_words_.end(), true) == has_words_.end()) return;
    std::vector<WordList> lists(columns_.size());
    std::size_t row = 0;
    for (rows_ = header_.rows; rows_.next(); ++row) {
      for (std::size_t input = 0; input < columns_.size(); ++input) {
        if (!has_words_[input]) continue;
        const std::string& cell = cell_in(header_.inputs[input]);
        // Words are compared without case, but single letters are codes, so "a" and "A" differ.
        Column& column = columns_[input];
        const auto [entry, is_new] = column.spellings.try_emplace(cell);
        if (is_new)
          entry->second = static_cast<std::size_t>(
              lists[input].place_of(cell.size() > 1 ? folded(cell) : cell, column.words));
        column.values[row] = static_cast<double>(entry->second);
      }
    }
    for (std::size_t input = 0; input < columns_.size(); ++input) {
      if (has_words_[input] && !is_known_as_words(input)) refuse_damaged_numbers(input);
    }
  }

  bool is_word(const std::string& cell) const {
    return !is_missing(cell) && !parse_number(cell, decimal_mark_);
  }

  /// Refuses a numeric column that has a typo or a unit in it, which would otherwise be read as
  /// categories. Real categories such as 1, 2 and "3+" are accepted.
  void refuse_damaged_numbers(std::size_t input) {
    constexpr std::int64_t kFewValues = 10;
    const Column& column = columns_[input];
    std::vector<std::int64_t> uses(column.words.size());
    for (const double place : column.values) ++uses[static_cast<std::size_t>(place)];
    struct Count {
      std::int64_t cells = 0;
      std::int64_t distinct = 0;
    } numbers, words;
    std::set<std::string> units;
    for (std::size_t place = 0; place < uses.size(); ++place) {
      if (is_missing(column.words[place])) continue;
      const bool is_text = is_word(column.words[place]);
      Count& count = is_text ? words : numbers;
      count = {count.cells + uses[place], count.distinct + 1};
      if (is_text && units.size() < 2) units.insert(unit_in(column.words[place]));
    }
    const bool is_measured =
        numbers.distinct > kFewValues && (words.distinct <= 3 || numbers.cells > 4 * words.cells);
    const bool has_unit = units.size() == 1 && !units.contains("") && words.distinct > kFewValues;
    if (!is_measured && !has_unit && (words.cells > 1 || numbers.cells < 2)) return;
    for (rows_ = header_.rows; rows_.next();) {
      if (is_word(cell_in(header_.inputs[input])))
        reject_word(header_.inputs[input], has_unit ? " without its unit" : ", as most others are");
    }
  }

  /// Returns why the column should not be an input, or "" if it should be. A row number can leak
  /// the class in a sorted table, and says nothing about a new row.
  std::string_view reason_to_leave_out(const Column& column) const {
    const std::vector<double>& values = column.values;
    if (!column.words.empty())
      return column.words.size() == values.size() ? "no word in it repeats" : "";
    if (std::all_of(values.begin(), values.end(), [](double value) { return std::isnan(value); }))
      return "it is empty";
    // R's read.csv names a saved index X.
    const bool is_index = is_named_like_index(column.name)
                              ? column.name.starts_with("Unnamed: 0") || are_row_ids(values)
                              : column.name == "X" && header_.names[0] == "X" && values[0] == 1 &&
                                    mostly_counts_up(values);
    return is_index ? "it only numbers the rows" : "";
  }

  /// This runs before the rows are hashed, so that rows which differ only in these columns count as
  /// duplicates and stay in the same split.
  void leave_out_columns() {
    if (header_.follows_weights || request_.format() == 1 || options_.input == InputKind::kIds)
      return;
    std::erase_if(columns_, [&](const Column& column) {
      const std::string_view reason = reason_to_leave_out(column);
      if (!reason.empty())
        remarks_.push_back(
            fmt::format("column {} is left out, since {}", quoted_start(column.name), reason));
      return !reason.empty();
    });
    if (columns_.empty()) throw InputError("has no column to learn from: " + remarks_.back());
  }

  SourcePointer as_images(const Path& path) {
    const Shape shape = as_square_image(std::ssize(columns_), path);
    std::vector<float> pixels(columns_.size() * columns_[0].values.size());
    for (std::size_t index = 0; index < pixels.size(); ++index) {
      pixels[index] =
          static_cast<float>(columns_[index % columns_.size()].values[index / columns_.size()]);
    }
    for (const std::string& remark : remarks_) log::info(path.string() + ": " + remark);
    return array_source(std::move(pixels), shape, false);
  }

  /// Refuses a cell that has no column name. Only the first column may lack one, because pandas and
  /// R write the row index that way.
  void check_width() const {
    const std::vector<std::string>& cells = rows_.cells();
    const std::vector<std::string>& names = header_.names;
    for (std::size_t column = 1; column < cells.size(); ++column) {
      if (cells[column].empty() || (column < names.size() && !names[column].empty())) continue;
      throw InputError(fmt::format("line {}: cell {} {}", rows_.line(), column + 1,
                                   header_.is_headerless
                                       ? "lies beyond the last cell of the first row"
                                       : "has no column name above it"));
    }
  }

  [[noreturn]] void reject_cell(std::size_t column, std::string_view cause) const {
    throw InputError(fmt::format("{}, column {}: {}", rows_.place(),
                                 quoted_start(header_.names[column]), cause));
  }

  [[noreturn]] void reject_word(std::size_t column, std::string_view reason) const {
    const std::string& cell = cell_in(column);
    if (decimal_mark_in(cell) != 0)
      reject_cell(column,
                  quoted_start(cell) + " has another decimal mark than the cells before it");
    reject_cell(
        column,
        fmt::format("{} is not a number{}; correct the cell{}", quoted_start(cell), reason,
                    header_.follows_weights ? "" : ", or give the column to --drop-columns"));
  }

  const std::string& cell_in(std::size_t column) const {
    if (column >= rows_.cells().size()) reject_cell(column, "the row ends before this cell");
    return rows_.cells()[column];
  }

  const Request& request_;
  const DataOptions& options_;
  TableHeader header_;
  CsvRows rows_;
  bool is_image_;
  bool prepares_;
  /// The decimal mark that was found or given, or 0 if no cell depends on it.
  char shown_mark_ = 0;
  char decimal_mark_ = '.';
  /// Both vectors have one entry for each input column.
  std::vector<Column> columns_;
  std::vector<bool> has_words_;
  std::vector<std::string> remarks_;
  std::vector<std::string> ids_;
  /// The bytes of several targets, as float64 and row by row.
  std::string targets_;
};

/// Runs `read`, and names the file in any InputError.
RawData naming_file(const Path& path, const std::function<RawData()>& read) {
  try {
    return read();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with(path.string() + ": ")) throw;
    reject_file(path, error.what());
  }
}

}  // namespace

RawData read_table(std::string bytes, const Path& path, const Request& request) {
  const std::string text = decode_data(std::exchange(bytes, {}), path, request.options.encoding);
  return naming_file(path, [&] { return Table(text, request, true).read(path); });
}

RawData read_parquet(const std::vector<Path>& parts, const Path& origin, const Request& request) {
  const parquet::Cells cells = parquet::read(parts);
  return naming_file(origin, [&] {
    Table table(cells.text, request, false);
    table.refuse_to_use(cells.unreadable);
    return table.read(origin);
  });
}

}  // namespace halay::readers

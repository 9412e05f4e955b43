#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

constexpr int kRowsToSearch = 100;
constexpr std::size_t kAbsent = -1;

/// Column names match whatever their case, accents and spaces.
std::string key_of(std::string_view name) {
  std::string key = folded(name);
  std::erase_if(key, [](char letter) {
    return letter == ' ' || letter == '_' || letter == '\n' || letter == '\r';
  });
  return key;
}

/// The widest early row that has `column`, under any delimiter; what stands above it is a title.
/// Failing that, the first row of several cells.
CsvRows find_header(std::string_view text, const std::string& column) {
  const std::string key = key_of(column);
  std::optional<CsvRows> best;
  std::pair<bool, std::ptrdiff_t> best_score;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    CsvRows rows(text, delimiter);
    bool first = true;
    try {
      for (int count = 0; count < kRowsToSearch && rows.next(); ++count) {
        const std::vector<std::string>& cells = rows.cells();
        const std::ptrdiff_t width = std::ssize(cells) - std::count(cells.begin(), cells.end(), "");
        const bool named = std::any_of(cells.begin(), cells.end(), [&](const std::string& cell) {
          return key_of(cell) == key;
        });
        if ((named || first) && std::pair(named, width) > best_score) {
          best = rows;
          best_score = {named, width};
        }
        first = first && width < 2;
      }
    } catch (const TooManyCells&) {
      if (!best_score.first) throw;
    } catch (
        const InputError&) {  // Another delimiter's quotes, or a mistake that reading will name.
    }
  }
  if (!best) throw InputError("has no header row");
  return *best;
}

/// A vector grows by copying itself. Past its limit, a control group would have the process killed
/// without a word.
void require_room_to_grow(std::span<const float> values, std::span<const std::int64_t> lines) {
  const auto bytes = static_cast<std::int64_t>(values.size_bytes() + 2 * lines.size_bytes());
  if (bytes > 16 << 20 && bytes > free_memory_bytes()) throw std::bad_alloc();
}

class Table {
 public:
  Table(std::string_view text, const Request& request)
      : options_(request.options),
        label_(options_.known && !options_.known->label.empty() ? options_.known->label
                                                                : options_.label),
        by_name_(options_.known && !options_.known->columns.empty()),
        rows_(find_header(text, by_name_ ? options_.known->columns[0] : label_)),
        header_(rows_.cells()) {
    choose_columns(request.labels);
    const bool only_points = rows_.delimiter() == ',' && text.find('"') == std::string_view::npos;
    decimal_mark_ = only_points ? '.' : find_decimal_mark();
  }

  RawData read(const Path& path) {
    std::vector<float> values;
    std::vector<std::int64_t> lines;
    Labels labels{.source = path};
    std::map<std::string, std::size_t> places;
    while (rows_.next()) {
      check_width();
      if (values.size() + features_.size() > values.capacity()) require_room_to_grow(values, lines);
      lines.push_back(rows_.line());
      for (const std::size_t column : features_)
        values.push_back(static_cast<float>(number_in(column)));
      if (label_column_ == kAbsent) continue;
      const auto [place, is_new] = places.emplace(composed(cell_in(label_column_)), places.size());
      if (is_new) labels.names.push_back(place->first);
      labels.values.push_back(static_cast<double>(place->second));
    }
    if (lines.empty()) throw InputError("has no rows below its header");
    labels.place = [lines = std::move(lines)](std::size_t row) {
      return fmt::format("line {}", lines[row]);
    };
    settle(labels);

    const bool images = options_.input == InputKind::kImages ||
                        (options_.known && options_.known->sample.size() == 3);
    const bool pixels = images && looks_like_pixels(values);
    Shape sample =
        images ? as_square_image(std::ssize(features_), path) : Shape{std::ssize(features_)};
    RawData data{.train =
                     RawSplit{path, array_samples(std::move(values), std::move(sample), pixels),
                              std::move(labels)}};
    for (const std::size_t column : features_) data.schema.columns.push_back(header_[column]);
    data.schema.label = label_;
    return data;
  }

 private:
  void choose_columns(bool needs_label) {
    std::map<std::string, std::size_t> unused;
    std::size_t repeated = kAbsent;
    for (std::size_t column = 0; column < header_.size(); ++column) {
      if (!header_[column].empty() && !unused.emplace(key_of(header_[column]), column).second)
        repeated = column;
    }
    const auto take = [&](const std::string& name, std::string_view hint) {
      const auto node = unused.extract(key_of(name));
      if (node) return node.mapped();
      std::string found;
      for (const std::string& cell :
           std::span(header_).first(std::min<std::size_t>(header_.size(), 6)))
        found += ' ' + quoted_start(cell);
      throw InputError(fmt::format(
          "has no column {}{}; line {} begins{}{}", quoted_start(name), hint, rows_.line(), found,
          header_.size() > 1 && rows_.line() == 1
              ? ""
              : fmt::format("; the header must be among the first {} rows", kRowsToSearch)));
    };
    if (needs_label) label_column_ = take(label_, " (--label names the target)");
    unused.erase(key_of(label_));
    if (repeated != kAbsent)
      throw InputError(fmt::format("line {}: two columns are named {}", rows_.line(),
                                   quoted_start(header_[repeated])));
    if (by_name_) {
      for (const std::string& name : options_.known->columns)
        features_.push_back(take(name, ", which the model takes"));
      return;
    }
    for (std::span names(options_.drop_columns); !names.empty();) {
      // The flag's commas also cut a name that has some.
      std::size_t parts = names.size();
      const auto name = [&] { return fmt::to_string(fmt::join(names.first(parts), ",")); };
      while (parts > 1 && !unused.contains(key_of(name()))) --parts;
      take(name(), " to drop");
      names = names.subspan(parts);
    }
    for (const auto& entry : unused) features_.push_back(entry.second);
    std::sort(features_.begin(), features_.end());
    if (features_.empty()) throw InputError("has no column beside its label");
  }

  char find_decimal_mark() const {
    std::string doubt;
    std::set<char> marks_in_doubt;
    for (CsvRows rows = rows_; rows.next();) {
      for (const std::string& cell : rows.cells()) {
        const char mark = decimal_mark_in(cell);
        if (mark == '.' || mark == ',') return mark;
        if (mark != '?' || !marks_in_doubt.insert(cell[cell.find_first_of(".,")]).second) continue;
        doubt = fmt::format("line {}: {} may have a decimal mark or a thousands separator",
                            rows.line(), quoted_start(cell));
      }
    }
    const bool semicolons = rows_.delimiter() == ';';
    if (marks_in_doubt.size() > 1 || (marks_in_doubt.contains(',') && !semicolons)) {
      throw InputError(doubt + "; write numbers with a point, and without separators");
    }
    if (semicolons && marks_in_doubt.contains('.'))
      log::warning(doubt + "; it is read as a decimal point");
    return marks_in_doubt.contains(',') ? ',' : '.';
  }

  /// A first column without a name is a row index, as pandas and R write it.
  void check_width() const {
    const std::vector<std::string>& cells = rows_.cells();
    for (std::size_t column = 1; column < cells.size(); ++column) {
      if (cells[column].empty() || (column < header_.size() && !header_[column].empty())) continue;
      throw InputError(
          fmt::format("line {}: cell {} has no column name above it", rows_.line(), column + 1));
    }
  }

  [[noreturn]] void reject_cell(std::size_t column, std::string_view cause) const {
    throw InputError(
        fmt::format("line {}, column {}: {}", rows_.line(), quoted_start(header_[column]), cause));
  }

  const std::string& cell_in(std::size_t column) const {
    if (column >= rows_.cells().size()) reject_cell(column, "the row ends before this cell");
    if (rows_.cells()[column].empty()) reject_cell(column, "the cell is empty");
    return rows_.cells()[column];
  }

  double number_in(std::size_t column) const {
    if (const std::optional<double> value = parse_number(cell_in(column), decimal_mark_))
      return *value;
    reject_cell(column, quoted_start(cell_in(column)) +
                            (decimal_mark_in(cell_in(column)) != 0
                                 ? " has another decimal mark than the cells before it"
                                 : " is not a number; --drop-columns leaves a column out"));
  }

  /// Labels were read as names. They stay names unless most are numbers.
  void settle(Labels& labels) const {
    std::vector<std::optional<double>> numbers;
    numbers.reserve(labels.names.size());
    for (const std::string& name : labels.names)
      numbers.push_back(parse_number(name, decimal_mark_));
    const auto is_number = [&](double place) {
      return numbers[static_cast<std::size_t>(place)].has_value();
    };
    const auto reject = [&](std::size_t row, std::string_view cause) {
      throw InputError(
          fmt::format("label {} at {} {}",
                      quoted_start(labels.names[static_cast<std::size_t>(labels.values[row])]),
                      labels.place(row), cause));
    };
    const bool known_names =
        options_.known && !options_.known->class_names.empty() && !options_.known->columns.empty();
    const auto count = std::count_if(labels.values.begin(), labels.values.end(), is_number);
    if (!known_names && (options_.regression || 4 * count > 3 * std::ssize(labels.values))) {
      for (std::size_t row = 0; row < labels.values.size(); ++row) {
        if (!is_number(labels.values[row]))
          reject(row,
                 options_.regression ? "is not a number" : "is not a number, as most others are");
        labels.values[row] = numbers[static_cast<std::size_t>(labels.values[row])].value();
      }
      labels.names.clear();
    }
    std::map<std::string, std::string_view> spellings;
    for (std::size_t place = 0; place < labels.names.size(); ++place) {
      const auto [earlier, is_new] =
          spellings.emplace(folded(labels.names[place]), labels.names[place]);
      // Single letters are classes in either case.
      if (is_new || earlier->first.size() < 2) continue;
      reject(std::find(labels.values.begin(), labels.values.end(), place) - labels.values.begin(),
             fmt::format("differs from {} only in case; spell a class one way",
                         quoted_start(earlier->second)));
    }
  }

  const DataOptions& options_;
  std::string label_;
  bool by_name_;
  CsvRows rows_;
  std::vector<std::string> header_;
  std::vector<std::size_t> features_;
  std::size_t label_column_ = kAbsent;
  char decimal_mark_ = '.';
};

}  // namespace

RawData read_table(std::string bytes, const Path& path, const Request& request) {
  const std::string text = decode_text(std::move(bytes), path);
  try {
    return Table(text, request).read(path);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with(path.string() + ": ")) throw;
    reject_file(path, error.what());
  }
}

}  // namespace halay::readers

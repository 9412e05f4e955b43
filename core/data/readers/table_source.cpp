#include "core/data/readers/table_source.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// Spreads each column of words, which is stored as one place or -1, over its inputs.
class OneHot final : public DatasetAdapter {
 public:
  OneHot(DatasetPointer cells, const Schema& schema)
      : DatasetAdapter(std::move(cells)), sample_(schema.sample) {
    for (const ColumnEncoding& encoding : schema.encodings)
      word_counts_.push_back(std::ssize(encoding.words));
  }

  Shape sample_shape() const override { return sample_; }

  double read(std::int64_t index, std::span<float> sample) const override {
    DatasetAdapter::read(index, sample.first(word_counts_.size()));
    // From the end, so that no cell is overwritten before it is read.
    auto input = sample.end();
    for (std::size_t column = word_counts_.size(); column-- > 0;) {
      const float cell = sample[column];
      const std::int64_t words = word_counts_[column];
      input -= std::max<std::int64_t>(words, 1);
      std::fill_n(input, words, 0.0F);
      if (words == 0) *input = cell;
      if (words > 0 && cell >= 0) input[static_cast<std::int64_t>(cell)] = 1;
    }
    return 0;
  }

 private:
  Shape sample_;
  std::vector<std::int64_t> word_counts_;
};

/// The words that get an input, sorted. Among many, one that is used once is a name or an id, from
/// which nothing can be learnt.
std::vector<std::string> words_to_encode(const Column& column, const Rows& rows) {
  constexpr std::size_t kFewWords = 32;
  constexpr std::size_t kMostWords = 1000;
  std::map<std::string_view, std::int64_t> uses;
  for (const std::int64_t row : rows)
    ++uses[column.words[static_cast<std::size_t>(column.values[row])]];
  if (uses.size() > std::min(kFewWords, rows.size() / 2))
    std::erase_if(uses, [](const auto& use) { return use.second < 2; });
  std::vector<std::string> words;
  words.reserve(uses.size());
  for (const auto& use : uses) words.emplace_back(use.first);
  std::stable_sort(words.begin(), words.end(),
                   [&](const auto& left, const auto& right) { return uses[left] > uses[right]; });
  words.resize(std::min(words.size(), kMostWords));
  std::sort(words.begin(), words.end());
  return words;
}

/// For each of a column's words, its place in `encoding`, or -1.
std::vector<float> places_in(const ColumnEncoding& encoding, const Column& column) {
  std::vector<float> places;
  for (const std::string& word : column.words) {
    const auto found = std::lower_bound(encoding.words.begin(), encoding.words.end(), word);
    const bool is_known = found != encoding.words.end() && *found == word;
    places.push_back(is_known ? static_cast<float>(found - encoding.words.begin()) : -1);
  }
  return places;
}

class TableSource final : public Source {
 public:
  TableSource(std::vector<Column> columns, std::vector<std::string> remarks)
      : columns_(std::move(columns)), remarks_(std::move(remarks)) {
    for (const Column& column : columns_) by_name_[column.name] = &column;
  }

  std::int64_t size() const override { return std::ssize(columns_[0].values); }

  std::string fingerprint() const override {
    const std::vector<std::uint64_t> rows = digests({});
    return Checksum().add(std::as_bytes(std::span(rows))).text();
  }

  /// Of the values alone, so that names and the file's form do not matter.
  std::vector<std::uint64_t> digests(const Workers& /*workers*/) const override {
    std::vector<std::uint64_t> digests(size());
    std::vector<std::uint32_t> cells(columns_.size());
    for (std::int64_t row = 0; row < size(); ++row) {
      std::transform(columns_.begin(), columns_.end(), cells.begin(), [&](const Column& column) {
        const double value = column.values[row];
        if (column.words.empty()) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
        const std::span word(column.words[static_cast<std::size_t>(value)]);
        return static_cast<std::uint32_t>(Checksum::of(std::as_bytes(word)));
      });
      digests[row] = Checksum::of(std::as_bytes(std::span(cells)));
    }
    return digests;
  }

  void fit(const Rows& rows, const DataOptions& options, const Workers& /*workers*/,
           Schema& schema) const override {
    schema.columns.clear();
    schema.encodings.clear();
    if (!options.prepare || options.input == InputKind::kIds) {
      for (const Column& column : columns_) schema.columns.push_back(column.name);
    } else if (options.initial && !options.initial->encodings.empty()) {
      schema.columns = options.initial->columns;
      schema.encodings = options.initial->encodings;
    } else {
      for (const Column& column : columns_) fit_column(column, rows, schema);
    }
    if (schema.columns.empty()) throw InputError("the table has no column to learn from");
    schema.sample = {schema.encodings.empty() ? std::ssize(columns_) : 0};
    for (const ColumnEncoding& encoding : schema.encodings) schema.sample[0] += encoding.inputs();
  }

  DatasetPointer read_as(const Schema& schema) const override {
    const std::size_t width = schema.encodings.empty() ? columns_.size() : schema.columns.size();
    const ColumnEncoding as_it_is;
    std::vector<float> cells(size() * width);
    for (std::size_t place = 0; place < width; ++place) {
      const Column& column = schema.encodings.empty() ? columns_[place] : column_for(schema, place);
      const ColumnEncoding& encoding =
          schema.encodings.empty() ? as_it_is : schema.encodings[place];
      const std::vector<float> places = places_in(encoding, column);
      for (std::int64_t row = 0; row < size(); ++row) {
        const double value = column.values[row];
        const double number = (value - encoding.scale.mean) / encoding.scale.deviation;
        cells[row * width + place] = !places.empty()     ? places[static_cast<std::size_t>(value)]
                                     : std::isnan(value) ? 0
                                                         : static_cast<float>(number);
      }
    }
    DatasetPointer rows = array_samples(std::move(cells), {static_cast<std::int64_t>(width)});
    if (std::all_of(schema.encodings.begin(), schema.encodings.end(),
                    [](const ColumnEncoding& encoding) { return encoding.words.empty(); }))
      return rows;
    return std::make_shared<OneHot>(std::move(rows), schema);
  }

  std::vector<std::string> remarks(const Schema& schema) const override {
    std::vector<std::string> lines = remarks_;
    std::map<std::string, const Column*> unused = by_name_;
    std::int64_t empty = 0;
    std::int64_t unknown = 0;
    for (std::size_t place = 0; place < schema.encodings.size(); ++place) {
      const Column& column = column_for(schema, place);
      unused.erase(column.name);
      const std::vector<float> places = places_in(schema.encodings[place], column);
      for (const double value : column.values) {
        if (std::isnan(value)) ++empty;
        if (!places.empty() && places[static_cast<std::size_t>(value)] < 0) ++unknown;
      }
    }
    if (empty > 0) lines.push_back(counted(empty, "empty cell") + " filled with the column's mean");
    if (unknown > 0)
      lines.push_back(counted(unknown, "cell") + " with a rare or new word read as no word");
    for (const auto& [name, column] : unused) {
      if (schema.encodings.empty()) break;
      lines.push_back(fmt::format("column {} is left out, since {}", quoted_start(name),
                                  column->words.empty() ? "it is empty" : "no word in it repeats"));
    }
    return lines;
  }

 private:
  static void fit_column(const Column& column, const Rows& rows, Schema& schema) {
    ColumnEncoding encoding;
    if (!column.words.empty()) {
      encoding.words = words_to_encode(column, rows);
      if (encoding.words.empty()) return;
    } else {
      const std::optional<Scale> scale = scale_of(column.values, rows);
      if (!scale) return;
      encoding.scale = *scale;
    }
    schema.columns.push_back(column.name);
    schema.encodings.push_back(std::move(encoding));
  }

  /// An array's columns have no names to go by.
  const Column& column_for(const Schema& schema, std::size_t place) const {
    const auto named = by_name_.find(schema.columns[place]);
    const bool is_there = named != by_name_.end() || columns_.size() == schema.columns.size();
    const Column* column =
        named != by_name_.end() ? named->second : &columns_[is_there ? place : 0];
    if (!is_there || column->words.empty() != schema.encodings[place].words.empty()) {
      throw InputError(fmt::format("the data has no column {}, which the model takes",
                                   quoted_start(schema.columns[place])));
    }
    return *column;
  }

  std::vector<Column> columns_;
  std::map<std::string, const Column*> by_name_;
  std::vector<std::string> remarks_;
};

}  // namespace

SourcePointer table_source(std::vector<Column> columns, std::vector<std::string> remarks) {
  return std::make_shared<TableSource>(std::move(columns), std::move(remarks));
}

SourcePointer table_source(const std::vector<double>& values, std::int64_t width) {
  std::vector<Column> columns(width);
  for (std::int64_t place = 0; place < width; ++place) columns[place].name = std::to_string(place);
  for (std::size_t index = 0; index < values.size(); ++index)
    columns[index % width].values.push_back(values[index]);
  return table_source(std::move(columns), {});
}

std::optional<Scale> scale_of(std::span<const double> values, const Rows& rows) {
  // Welford's method, which a large mean does not spoil.
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const std::int64_t row : rows) {
    if (std::isnan(values[row])) continue;
    const double step = values[row] - mean;
    mean += step / ++count;
    squares += step * (values[row] - mean);
  }
  if (count == 0) return std::nullopt;
  return Scale{mean, squares > 0 ? std::sqrt(squares / count) : std::max(std::abs(mean), 1.0)};
}

}  // namespace halay::readers

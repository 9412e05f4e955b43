#include "core/data/readers/table_source.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/readers/readers.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// Expands each column of words into one-hot inputs. The underlying data set stores the word's
/// index, or -1 for a word that has no input.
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
    // The expansion is in place and runs backwards, so that no cell is overwritten before it is
    // read.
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

/// Returns, sorted, the words that get a one-hot input. In a column with many words, one that
/// occurs only once is a name or an id. Nothing can be learnt from it, so it is dropped.
std::vector<std::string> words_to_encode(const Column& column, const Rows& rows) {
  constexpr std::size_t kFewWords = 32;
  constexpr std::size_t kMostWords = 1000;
  std::map<std::string_view, std::int64_t> uses;
  for (const std::int64_t row : rows)
    ++uses[column.words[static_cast<std::size_t>(column.values[row])]];
  const auto is_rare = [](const auto& use) { return use.second < 2; };
  if (uses.size() > std::min<std::size_t>(kFewWords, rows.size() / 2)) {
    // A column keeps at least one input, so that every later read hashes the same columns.
    const auto first = *uses.begin();
    std::erase_if(uses, is_rare);
    if (uses.empty()) uses.insert(first);
  }
  std::vector<std::string> words;
  words.reserve(uses.size());
  for (const auto& use : uses) words.emplace_back(use.first);
  std::stable_sort(words.begin(), words.end(),
                   [&](const auto& left, const auto& right) { return uses[left] > uses[right]; });
  words.resize(std::min(words.size(), kMostWords));
  std::sort(words.begin(), words.end());
  return words;
}

/// Returns, for each of the column's words, its index in `encoding`, or -1 if it is not there.
std::vector<float> places_in(const ColumnEncoding& encoding, const Column& column) {
  std::vector<float> places;
  for (const std::string& word : column.words) {
    const auto found = std::lower_bound(encoding.words.begin(), encoding.words.end(), word);
    const bool is_known = found != encoding.words.end() && *found == word;
    places.push_back(is_known ? static_cast<float>(found - encoding.words.begin()) : -1);
  }
  return places;
}

ColumnEncoding encoding_of_words(const Column& column, const Rows& rows) {
  ColumnEncoding encoding{.words = words_to_encode(column, rows)};
  const std::vector<float> places = places_in(encoding, column);
  for (const auto& [spelling, word] : column.spellings) {
    if (places[word] >= 0 && spelling != column.words[word])
      encoding.spellings[spelling] = static_cast<std::int64_t>(places[word]);
  }
  return encoding;
}

class TableSource final : public Source {
 public:
  TableSource(std::vector<Column> columns, std::vector<std::string> remarks)
      : columns_(std::move(columns)), remarks_(std::move(remarks)) {}

  std::int64_t size() const override { return std::ssize(columns_[0].values); }

  std::string fingerprint() const override {
    const Digests rows = digests({});
    return Checksum().add(std::as_bytes(std::span(rows))).text();
  }

  /// Only the values are hashed, so the column names and the file's format do not matter.
  Digests digests(const Workers& /*workers*/) const override {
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
    for (const Column& column : columns_) {
      schema.columns.push_back(column.name);
      if (!options.prepare || options.input == InputKind::kIds) continue;
      schema.encodings.push_back(column.words.empty()
                                     ? ColumnEncoding{scale_of(column.values, rows)}
                                     : encoding_of_words(column, rows));
    }
    if (!schema.encodings.empty() && options.initial && !options.initial->encodings.empty()) {
      schema.columns = options.initial->columns;
      schema.encodings = options.initial->encodings;
    }
    schema.sample = {schema.encodings.empty() ? std::ssize(columns_) : 0};
    for (const ColumnEncoding& encoding : schema.encodings) schema.sample[0] += encoding.inputs();
  }

  DatasetPointer read_as(const Schema& schema) const override {
    require_fit(schema);
    const std::size_t width = columns_.size();
    const ColumnEncoding as_it_is;
    std::vector<float> cells(size() * width);
    for (std::size_t place = 0; place < width; ++place) {
      const Column& column = columns_[place];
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
    std::vector<std::string> empty;
    std::vector<std::string> unknown;
    for (std::size_t place = 0; place < schema.encodings.size(); ++place) {
      const Column& column = columns_[place];
      const std::vector<float> places = places_in(schema.encodings[place], column);
      const auto count =
          std::count_if(column.values.begin(), column.values.end(), [&](double value) {
            return places.empty() ? std::isnan(value) : places[static_cast<std::size_t>(value)] < 0;
          });
      if (count > 0)
        (places.empty() ? empty : unknown).push_back(fmt::format("{} ({})", column.name, count));
    }
    std::vector<std::string> lines = remarks_;
    if (!empty.empty()) lines.push_back("empty cells count as the mean in " + abridged(empty, 20));
    if (!unknown.empty())
      lines.push_back("rare or new words are encoded as all zeros in " + abridged(unknown, 20));
    return lines;
  }

 private:
  /// Checks that the columns match the schema. The CSV reader has already put them in the schema's
  /// order, but a NumPy array may have any columns.
  void require_fit(const Schema& schema) const {
    const auto fits = [](const Column& column, const ColumnEncoding& encoding) {
      return column.words.empty() == encoding.words.empty();
    };
    if (schema.encodings.empty() ||
        std::equal(columns_.begin(), columns_.end(), schema.encodings.begin(),
                   schema.encodings.end(), fits))
      return;
    reject_columns(std::ssize(columns_), schema);
  }

  std::vector<Column> columns_;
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

void reject_columns(std::int64_t columns, const Schema& schema) {
  throw InputError(fmt::format("the data's {} are not the {} that the model takes: {}",
                               counted(columns, "column"), schema.columns.size(),
                               abridged(schema.columns, 8)));
}

void RunningScale::add(double value) {
  if (std::isnan(value)) return;
  const double step = value - mean_;
  mean_ += step / ++count_;
  squares_ += step * (value - mean_);
}

Scale RunningScale::result() const {
  return {mean_, squares_ > 0 ? std::sqrt(squares_ / count_) : std::max(std::abs(mean_), 1.0)};
}

Scale scale_of(std::span<const double> values, const Rows& rows) {
  RunningScale scale;
  for (const std::int64_t row : rows) scale.add(values[row]);
  return scale.result();
}

}  // namespace halay::readers

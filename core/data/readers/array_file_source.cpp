#include <algorithm>
#include <optional>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/readers/array_source.h"
#include "core/data/readers/table_source.h"
#include "core/data/stored_images.h"
#include "core/data/target_arrays.h"
#include "halay/base/errors.h"

// These samples stay on the disk, and each is read when a batch needs it.
namespace halay::readers {
namespace {

enum Column : std::uint8_t { kDigests, kRanges, kColumns };

class FileSamples final : public Dataset, public HasStoredImages {
 public:
  /// If there are `encodings`, they standardise the columns.
  FileSamples(ArrayPointer array, Shape sample, std::string fingerprint,
              std::vector<ColumnEncoding> encodings = {})
      : array_(std::move(array)),
        sample_(std::move(sample)),
        fingerprint_(std::move(fingerprint)),
        encodings_(std::move(encodings)) {}

  std::int64_t size() const override { return array_->rows(); }
  Shape sample_shape() const override { return sample_; }
  std::int64_t classes() const override { return 0; }
  std::string fingerprint() const override { return fingerprint_; }
  void cache(Communicator& group, std::optional<std::int64_t> /*limit_bytes*/) const override {
    array_->share(group);
  }

  double read(std::int64_t index, std::span<float> sample) const override {
    if (encodings_.empty()) return array_->read({index, index + 1}, sample), 0;
    const std::vector<double> values = array_->numbers<double>({index, index + 1});
    for (std::size_t column = 0; column < values.size(); ++column) {
      const Scale& scale = encodings_[column].scale;
      sample[column] = static_cast<float>((values[column] - scale.mean) / scale.deviation);
    }
    return 0;
  }

  std::optional<StoredImages> stored_images() const override {
    const ArrayLayout& layout = array_->layout();
    if (sample_.size() != 3 || layout.kind != 'u' || layout.item_bytes > 2) return std::nullopt;
    return layout.item_bytes == 1 ? stored_as<std::uint8_t>() : stored_as<std::uint16_t>();
  }

 private:
  template <class Level>
  StoredImages stored_as() const {
    StoredImages stored(data_type_of<Level>());
    stored.read_tensors = [this](std::int64_t index, std::span<const BufferView> sample) {
      array_->read({index, index + 1}, sample[0].as<Level>());
    };
    return stored;
  }

  ArrayPointer array_;
  Shape sample_;
  std::string fingerprint_;
  std::vector<ColumnEncoding> encodings_;
};

/// Rows of numbers, prepared as a table's are.
class FileTable final : public Source {
 public:
  FileTable(ArrayPointer array, Digests digests, std::string fingerprint)
      : array_(std::move(array)),
        digests_(std::move(digests)),
        fingerprint_(std::move(fingerprint)) {}

  std::int64_t size() const override { return array_->rows(); }
  std::string fingerprint() const override { return fingerprint_; }
  Digests digests(const Workers& /*workers*/) const override { return digests_; }

  void fit(const Rows& rows, const DataOptions& options, const Workers& /*workers*/,
           Schema& schema) const override {
    schema.sample = {array_->row_elements()};
    schema.computed_order = true;
    schema.columns.clear();
    schema.encodings.clear();
    if (options.initial && !options.initial->encodings.empty() && options.prepare) {
      schema.columns = options.initial->columns;
      schema.encodings = options.initial->encodings;
      return;
    }
    while (std::ssize(schema.columns) < schema.sample[0])
      schema.columns.push_back(std::to_string(schema.columns.size()));
    if (!options.prepare) return;
    for (const Scale& scale : scales_of_columns(*array_, rows)) schema.encodings.push_back({scale});
  }

  DatasetPointer read_as(const Schema& schema) const override {
    const std::vector<ColumnEncoding>& encodings = schema.encodings;
    const auto has_words = [](const ColumnEncoding& encoding) { return !encoding.words.empty(); };
    if (!encodings.empty() && (std::ssize(encodings) != array_->row_elements() ||
                               std::any_of(encodings.begin(), encodings.end(), has_words)))
      reject_columns(array_->row_elements(), schema);
    return std::make_shared<FileSamples>(array_, Shape{array_->row_elements()}, fingerprint_,
                                         encodings);
  }

 private:
  ArrayPointer array_;
  Digests digests_;
  std::string fingerprint_;
};

}  // namespace

SourcePointer array_file_source(const ArrayPointer& array, const Shape& sample, bool is_table,
                                const Workers& workers) {
  // The ranges decide how pixels are scaled, which for bytes is known.
  const bool needs_ranges = !array->is_bytes() && sample.size() == 3;
  const SampleIndex index =
      index_rows(*array, needs_ranges ? "image" : "input", kColumns, workers,
                 [&](Range rows, SampleIndex::Part& part) {
                   const std::vector<float> all = array->numbers<float>(rows);
                   for (std::size_t first = 0; first < all.size(); first += array->row_elements()) {
                     const auto values = std::span(all).subspan(first, array->row_elements());
                     part.add(kDigests, Checksum::of(std::as_bytes(values)));
                     if (!needs_ranges) continue;
                     ValueRange range;
                     range.add(values);
                     part.add(kRanges, range);
                   }
                 });
  const Digests digests = index.column<std::uint64_t>(kDigests);
  const std::string fingerprint = Checksum().add(std::as_bytes(std::span(digests))).text();
  if (is_table) return std::make_shared<FileTable>(array, digests, fingerprint);
  return array_source({std::make_shared<FileSamples>(array, sample, fingerprint),
                       array->is_integer(), array->is_bytes(), digests,
                       index.column<ValueRange>(kRanges)});
}

}  // namespace halay::readers

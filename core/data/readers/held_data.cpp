#include "core/data/readers/held_data.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/readers/array_labels.h"
#include "core/data/readers/image_files.h"

namespace halay::readers {
namespace {

class ViewedArray final : public Array {
 public:
  explicit ViewedArray(const HeldArray& held) : Array(held.name, held.layout), bytes_(held.bytes) {
    if (!held.file_ends.empty() || std::ssize(bytes_) != rows() * row_bytes())
      reject_file(name(), "holds files, and no array");
  }

  void read_items(Range rows, std::byte* items) const override {
    std::copy_n(&bytes_[rows.begin * row_bytes()], rows.size() * row_bytes(), items);
  }

  Path file() const override { return {}; }

 private:
  std::span<const std::byte> bytes_;
};

class HeldImages final : public ImageFiles {
 public:
  explicit HeldImages(HeldArray held) : held_(std::move(held)) {}

  std::int64_t size() const override { return std::ssize(held_.file_ends); }
  Path root() const override { return {}; }
  std::string name_of(std::int64_t index) const override {
    return fmt::format("{}[{}]", held_.name, index);
  }
  std::string bytes_of(std::int64_t index) const override {
    const std::span<const std::byte> bytes = file(index);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  bool has_index() const override { return false; }

  /// The fingerprint covers the files' sizes, and their content once `digests` has been called.
  std::string fingerprint() const override {
    return Checksum()
        .add(std::as_bytes(held_.file_ends))
        .add(std::as_bytes(std::span(digests_)))
        .text();
  }

  Digests digests(const Workers& workers) const override {
    if (!digests_.empty()) return digests_;
    return digests_ = workers.map(size(), [&](std::int64_t row) {
      return digest_of_image(std::ssize(file(row)), [&](std::int64_t at, std::span<std::byte> end) {
        std::copy_n(file(row).begin() + at, end.size(), end.begin());
      });
    });
  }

 private:
  bool is_jpeg(std::int64_t index) const override {
    return !file(index).empty() && file(index)[0] == std::byte{0xFF};
  }

  std::span<const std::byte> file(std::int64_t index) const {
    const std::int64_t begin = index == 0 ? 0 : held_.file_ends[index - 1];
    return held_.bytes.subspan(begin, held_.file_ends[index] - begin);
  }

  HeldArray held_;
  mutable Digests digests_;
};

RawSplit split_of(const HeldSplit& held, const Request& request) {
  const ArrayPointer targets =
      held.targets ? std::make_shared<ViewedArray>(*held.targets) : nullptr;
  if (held.inputs.file_ends.empty())
    return indexed_split(std::make_shared<ViewedArray>(held.inputs), targets, request);
  RawSplit split{held.inputs.name, image_source(std::make_shared<HeldImages>(held.inputs))};
  if (!targets) return split;
  require_target_for_each(*targets, split.samples->size());
  split.labels = labels_of(targets);
  return split;
}

}  // namespace

RawData read_held(const HeldData& data, const Request& request) {
  RawData raw{.train = split_of(data.train, request)};
  if (data.validation) raw.validation = split_of(*data.validation, request);
  raw.schema.text_labels = data.train.targets && data.train.targets->layout.kind == 'U';
  return raw;
}

}  // namespace halay::readers

#include "core/data/readers/array.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/base/widened.h"
#include "core/comm/host_memory.h"
#include "core/data/readers/block_cache.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// A scan reads about this many values at once.
constexpr std::int64_t kScanElements = 1 << 18;

DataType type_of(const ArrayLayout& layout) {
  using enum DataType;
  const int size = std::countr_zero(static_cast<unsigned>(layout.item_bytes));
  if (layout.kind == 'f') return std::array{kUint8, kFloat16, kFloat32, kFloat64}.at(size);
  return layout.kind == 'i' ? std::array{kInt8, kInt16, kInt32, kInt64}.at(size)
                            : std::array{kUint8, kUint16, kUint32, kUint64}.at(size);
}

void reverse_each(std::span<std::byte> items, std::int64_t width) {
  for (auto item = items.begin(); item != items.end(); item += width)
    std::reverse(item, item + width);
}

/// An array whose items lie one after another.
class PlainArray : public Array {
 public:
  PlainArray(Path name, ArrayLayout layout, ItemPlace place)
      : Array(std::move(name), std::move(layout)), place_(place) {}

  void read_items(Range some, std::byte* items) const final {
    if (!place_.fortran_order) {
      return fetch(place_.offset + some.begin * row_bytes(),
                   std::span(items, some.size() * row_bytes()));
    }
    const std::int64_t width = layout().item_bytes;
    std::vector<std::byte> column(some.size() * width);
    for (std::int64_t element = 0; element < row_elements(); ++element) {
      std::int64_t stored = 0;
      for (std::int64_t axis = std::ssize(shape()) - 1, rest = element; axis > 0;
           rest /= shape()[axis--])
        stored = stored * shape()[axis] + rest % shape()[axis];
      fetch(place_.offset + (stored * rows() + some.begin) * width, column);
      for (std::int64_t row = 0; row < some.size(); ++row)
        std::copy_n(&column[row * width], width, items + row * row_bytes() + element * width);
    }
  }

 private:
  virtual void fetch(std::int64_t offset, std::span<std::byte> bytes) const = 0;

  ItemPlace place_;
};

class MemoryArray final : public PlainArray {
 public:
  MemoryArray(std::string bytes, Path name, ArrayLayout layout, ItemPlace place)
      : PlainArray(std::move(name), std::move(layout), place), own_(std::move(bytes)) {}

  Path file() const override { return {}; }

  void share(Communicator& group) const override {
    if (std::exchange(share_tried_, true)) return;
    // Ranks have the same values, but their files may store them in other ways.
    const std::span bytes = std::as_bytes(std::span(own_));
    const std::vector<std::int64_t> sums =
        group.gather_sizes({static_cast<std::int64_t>(Checksum::of(bytes))});
    if (std::count(sums.begin(), sums.end(), sums[0]) == group.size())
      shared_ = copy_to_host_memory(group, bytes);
    if (shared_) std::string().swap(own_);
  }

 private:
  void fetch(std::int64_t offset, std::span<std::byte> bytes) const override {
    const std::byte* all =
        shared_ ? shared_.get() : reinterpret_cast<const std::byte*>(own_.data());
    std::copy_n(all + offset, bytes.size(), bytes.begin());
  }

  mutable std::string own_;
  mutable std::shared_ptr<std::byte> shared_;
  mutable bool share_tried_ = false;
};

/// The file is read and not mapped. A mapping would count every page that was ever touched against
/// the rank, and a file that shrinks would kill it without a message.
class FileArray final : public PlainArray {
 public:
  FileArray(const Path& file, Path name, ArrayLayout layout, ItemPlace place)
      : PlainArray(std::move(name), std::move(layout), place),
        path_(file),
        file_(File::open_to_read(file)) {}

  Path file() const override { return path_; }
  void share(Communicator& /*group*/) const override { file_.expect_random_reads(); }

 private:
  void fetch(std::int64_t offset, std::span<std::byte> bytes) const override {
    file_.read_at(offset, bytes);
  }

  Path path_;
  File file_;
};

}  // namespace

Array::Array(Path name, ArrayLayout layout) : name_(std::move(name)), layout_(std::move(layout)) {
  auto bytes = static_cast<double>(layout_.item_bytes);
  for (const std::int64_t extent : shape()) bytes *= static_cast<double>(extent);
  if (bytes == 0) reject_file(name_, "is empty");
  if (bytes < 0 || bytes > 0x1p56 || bytes / static_cast<double>(rows()) > 0x1p32 ||
      rows() > std::int64_t{1} << 36)
    reject_file(name_, fmt::format("is {}, beyond the limits of 2^36 rows and 4 GiB in a row",
                                   shape_text(shape())));
  row_elements_ = element_count(shape()) / rows();
}

template <class T>
void Array::read(Range rows, std::span<T> values) const {
  if (is_text()) reject_file(name_, "holds text, not numbers");
  visit_type(type_of(layout_), [&]<class Item>(Item /*zero*/) {
    constexpr bool kIsSame = std::is_same_v<Item, T>;
    std::vector<Item> buffer(kIsSame ? 0 : values.size());
    const std::span<Item> items(kIsSame ? reinterpret_cast<Item*>(values.data()) : buffer.data(),
                                values.size());
    read_items(rows, reinterpret_cast<std::byte*>(items.data()));
    if (layout_.big_endian) reverse_each(std::as_writable_bytes(items), sizeof(Item));
    const auto widened = [](Item item) { return static_cast<Widened<Item>>(item); };
    if constexpr (!std::is_integral_v<Item>) {
      const auto is_bad = [&](Item item) {
        return !(std::abs(widened(item)) <= std::numeric_limits<float>::max());
      };
      // Counting vectorises, and searching does not.
      if (std::count_if(items.begin(), items.end(), is_bad) > 0) {
        const auto bad = std::find_if(items.begin(), items.end(), is_bad);
        reject_file(name_,
                    fmt::format("row {} holds {}, which is not a finite float32",
                                rows.begin + (bad - items.begin()) / row_elements_, widened(*bad)));
      }
    }
    if constexpr (!kIsSame)
      std::transform(items.begin(), items.end(), values.begin(),
                     [&](Item item) { return static_cast<T>(widened(item)); });
  });
}

template void Array::read(Range, std::span<std::uint8_t>) const;
template void Array::read(Range, std::span<std::uint16_t>) const;
template void Array::read(Range, std::span<float>) const;
template void Array::read(Range, std::span<double>) const;

std::vector<std::string> Array::texts() const {
  std::vector<std::byte> items(rows() * row_bytes());
  read_items({0, rows()}, items.data());
  const bool is_wide = layout_.kind == 'U';
  if (is_wide && layout_.big_endian) reverse_each(items, sizeof(utf8proc_int32_t));
  std::vector<std::string> values;
  for (std::size_t first = 0; first < items.size(); first += layout_.item_bytes) {
    std::string text(reinterpret_cast<const char*>(&items[first]),
                     is_wide ? 0 : layout_.item_bytes);
    for (std::int64_t at = 0; is_wide && at < layout_.item_bytes; at += sizeof(utf8proc_int32_t)) {
      utf8proc_int32_t letter = 0;
      std::memcpy(&letter, &items[first + at], sizeof(letter));
      std::array<utf8proc_uint8_t, 4> units{};
      text.append(units.begin(), units.begin() + utf8proc_encode_char(letter, units.data()));
    }
    values.push_back(as_label(text));
  }
  return values;
}

ArrayPointer array_in_memory(std::string bytes, Path name, ArrayLayout layout, ItemPlace place) {
  return std::make_shared<MemoryArray>(std::move(bytes), std::move(name), std::move(layout), place);
}

ArrayPointer array_in_file(const Path& file, Path name, ArrayLayout layout, ItemPlace place) {
  // In Fortran order, a row's items lie all over the file.
  if (place.fortran_order && layout.shape.size() > 1) layout.block_rows = layout.shape[0];
  return with_block_cache(
      std::make_shared<FileArray>(file, std::move(name), std::move(layout), place));
}

std::string outline_of(const Array& array) {
  constexpr std::int64_t kProbes = 16;
  const std::int64_t probes =
      array.is_text() ? 0 : std::min(array.rows(), array.layout().block_rows > 1 ? 1 : kProbes);
  Checksum checksum;
  for (std::int64_t probe = 0; probe < probes; ++probe) {
    const std::int64_t row = share_of(array.rows(), probes, probe).end - 1;
    std::vector<std::byte> items(array.row_bytes());
    array.read_items({row, row + 1}, items.data());
    checksum.add(items);
  }
  return fmt::format("{} of {}{}, in blocks of {}, with sample {}", shape_text(array.shape()),
                     array.layout().kind, array.layout().item_bytes, array.layout().block_rows,
                     checksum.text());
}

SampleIndex index_rows(const Array& array, const std::string& purpose, std::size_t columns,
                       const Workers& workers,
                       const std::function<void(Range, SampleIndex::Part&)>& scan) {
  const std::int64_t rows =
      round_up(divide_up(kScanElements, array.row_elements()), array.layout().block_rows);
  SampleIndex::Recipe recipe{
      .name = array.name(),
      .purpose = purpose,
      .columns = columns,
      .parts = divide_up(array.rows(), rows),
      .scan = [&](std::int64_t part, SampleIndex::Part& found) {
        scan({part * rows, std::min((part + 1) * rows, array.rows())}, found);
      }};
  if (!array.file().empty() && !array.has_other_files()) {
    recipe.files = {array.file()};
    workers.together([&] { recipe.outline = outline_of(array); });
  }
  return {recipe, workers};
}

std::string as_label(std::string_view text) {
  return composed(trimmed(text.substr(0, text.find('\0'))));
}

}  // namespace halay::readers

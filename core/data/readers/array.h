#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/base/files.h"
#include "core/data/readers/sample_index.h"
#include "core/io/array_layout.h"
#include "halay/comm/communicator.h"

namespace halay::readers {

/// An array in memory or on the disk, which is read by the rows of its first axis. Several threads
/// may read at once. Its InputErrors name it.
class Array {
 public:
  /// Throws InputError if the array is empty, or absurdly large.
  Array(Path name, ArrayLayout layout);
  virtual ~Array() = default;

  const Path& name() const { return name_; }
  const ArrayLayout& layout() const { return layout_; }
  const Shape& shape() const { return layout_.shape; }
  std::int64_t rows() const { return shape().empty() ? 1 : shape()[0]; }
  std::int64_t row_elements() const { return row_elements_; }
  std::int64_t row_bytes() const { return row_elements_ * layout_.item_bytes; }
  bool is_text() const { return layout_.kind == 'U' || layout_.kind == 'S'; }
  bool is_integer() const { return layout_.kind == 'u' || layout_.kind == 'i'; }
  bool is_bytes() const { return layout_.kind == 'u' && layout_.item_bytes == 1; }

  /// Reads some rows in row-major order, and refuses a value that is no finite float32. T is
  /// std::uint8_t, std::uint16_t, float or double.
  template <class T>
  void read(Range rows, std::span<T> values) const;

  template <class T>
  std::vector<T> numbers(Range some) const {
    std::vector<T> values(some.size() * row_elements_);
    read<T>(some, values);
    return values;
  }

  /// Returns all strings in row-major order, as UTF-8.
  virtual std::vector<std::string> texts() const;

  /// Reads some rows' items as they are stored, but in row-major order.
  virtual void read_items(Range rows, std::byte* items) const = 0;

  /// Returns the file that the rows are read from, or an empty path if they are in memory.
  virtual Path file() const = 0;

  /// Returns whether the rows may change while that file does not, so that no index can be kept.
  virtual bool has_other_files() const { return false; }

  /// Prepares for reads in any order, with whatever that needs held once on a host. It must be
  /// called before threads read. Collective.
  virtual void share(Communicator& /*group*/) const {}

 private:
  Path name_;
  ArrayLayout layout_;
  std::int64_t row_elements_ = 1;
};

using ArrayPointer = std::shared_ptr<const Array>;

/// Where an array's items lie one after another.
struct ItemPlace {
  std::int64_t offset = 0;
  /// Whether the first axis varies fastest.
  bool fortran_order = false;
};

ArrayPointer array_in_memory(std::string bytes, Path name, ArrayLayout layout,
                             ItemPlace place = {});
ArrayPointer array_in_file(const Path& file, Path name, ArrayLayout layout, ItemPlace place);

/// Returns a text that is quick to make, and that differs for most arrays that differ.
std::string outline_of(const Array& array);

/// Indexes an array, with a run of rows in each part. `purpose` tells the array's indices apart.
/// Collective.
SampleIndex index_rows(const Array& array, const std::string& purpose, std::size_t columns,
                       const Workers& workers,
                       const std::function<void(Range, SampleIndex::Part&)>& scan);

/// Cleans a string of an array: it ends at a zero byte, and is trimmed and composed.
std::string as_label(std::string_view text);

}  // namespace halay::readers

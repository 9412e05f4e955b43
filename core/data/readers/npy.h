#pragma once

#include <string>
#include <vector>

#include "core/base/files.h"
#include "halay/base/shape.h"

namespace halay::readers {

/// One NumPy array, in either byte order and in C or Fortran order. Its InputErrors name the file.
class NpyArray {
 public:
  NpyArray(std::string bytes, Path path);

  const Path& path() const { return path_; }
  const Shape& shape() const { return shape_; }
  bool is_text() const { return kind_ == 'U' || kind_ == 'S'; }
  bool is_integer() const { return kind_ == 'u' || kind_ == 'i'; }
  bool is_bytes() const { return kind_ == 'u' && item_bytes_ == 1; }

  /// Returns the values in row-major order. T is std::uint8_t, float or double.
  template <class T>
  std::vector<T> numbers() const;
  /// Returns the strings in row-major order, as UTF-8.
  std::vector<std::string> texts() const;

 private:
  void read_header(std::string_view header);
  /// Calls `body` with the address of each item, in row-major order.
  template <class Body>
  void for_each_item(const Body& body) const;
  std::uint64_t bits_at(const char* item, std::size_t bytes) const;
  double number_at(const char* item) const;

  std::string bytes_;
  Path path_;
  std::size_t data_offset_ = 0;
  Shape shape_;
  char kind_ = 0;
  std::size_t item_bytes_ = 0;
  bool big_endian_ = false;
  bool fortran_order_ = false;
};

}  // namespace halay::readers

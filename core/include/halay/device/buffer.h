#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "halay/base/data_type.h"
#include "halay/base/range.h"

namespace halay {

/// Says where memory is. kDevice is memory that the host cannot address, so a CPU has only kHost.
enum class Memory : std::uint8_t { kHost, kDevice };

/// A view of consecutive elements of one type. It does not own them.
struct BufferView {
  std::byte* data = nullptr;
  std::int64_t elements = 0;
  DataType type = DataType::kUint8;
  Memory memory = Memory::kHost;

  std::int64_t bytes() const { return elements * bytes_per_element(type); }

  BufferView slice(Range range) const {
    return {data + range.begin * bytes_per_element(type), range.size(), type, memory};
  }

  /// Reinterprets the bytes as elements of T. Only host memory may be accessed through the result.
  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data), static_cast<std::size_t>(bytes()) / sizeof(T)};
  }
};

/// Returns a view of a vector, array, string or span in host memory.
template <class Container>
BufferView view_of(Container&& values) {
  using Element = std::remove_cvref_t<decltype(*std::data(values))>;
  return {reinterpret_cast<std::byte*>(std::data(values)),
          static_cast<std::int64_t>(std::size(values)), data_type_of<Element>()};
}

/// Owns memory that a Device allocated. It must not outlive that device.
class Buffer {
 public:
  /// Every buffer's address is a multiple of this, which suits both vector units and cuDNN.
  static constexpr std::int64_t kAlignmentBytes = 256;

  Buffer() = default;
  Buffer(BufferView view, std::function<void(std::byte*)> release)
      : view_(view), owner_(view.data, std::move(release)) {}

  const BufferView& view() const { return view_; }

 private:
  BufferView view_;
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> owner_;
};

}  // namespace halay

#include "launcher/python/native/tensors.h"

#include <tuple>
#include <type_traits>

#include "halay/base/errors.h"

namespace halay::python {
namespace {

namespace nb = nanobind;

nb::dlpack::dtype dlpack_type(DataType type) {
  return visit_type(type, []<class T>(T /*zero*/) -> nb::dlpack::dtype {
    if constexpr (std::is_arithmetic_v<T>) {
      return nb::dtype<T>();
    } else {
      using Code = nb::dlpack::dtype_code;
      const Code code = std::is_same_v<T, Bfloat16> ? Code::Bfloat : Code::Float;
      return {static_cast<std::uint8_t>(code), 16, 1};
    }
  });
}

DataType type_of(const Array& array) {
  for (std::size_t index = 0; index < std::tuple_size_v<ElementTypes>; ++index) {
    if (const auto type = static_cast<DataType>(index); dlpack_type(type) == array.dtype())
      return type;
  }
  throw InputError("tensors of this type cannot be reduced");
}

Memory memory_of(const Array& array) {
  if (array.device_type() == nb::device::cuda::value) return Memory::kDevice;
  if (array.device_type() == nb::device::cpu::value ||
      array.device_type() == nb::device::cuda_host::value)
    return Memory::kHost;
  throw InputError("a tensor must lie on the CPU or on a CUDA GPU");
}

}  // namespace

BufferView view_of_array(const Array& array) {
  return {static_cast<std::byte*>(array.data()), static_cast<std::int64_t>(array.size()),
          type_of(array), memory_of(array)};
}

nb::ndarray<nb::array_api> array_of(const std::shared_ptr<Buffer>& buffer) {
  const BufferView& view = buffer->view();
  const nb::capsule owner(new std::shared_ptr(buffer), [](void* kept) noexcept {
    delete static_cast<std::shared_ptr<Buffer>*>(kept);
  });
  return {view.data,
          {static_cast<std::size_t>(view.elements)},
          owner,
          {},
          dlpack_type(view.type),
          nb::device::cpu::value};
}

nb::ndarray<nb::array_api> as_bfloat16(const Array& bits) {
  const nb::capsule owner(new Array(bits),
                          [](void* kept) noexcept { delete static_cast<Array*>(kept); });
  return {bits.data(),           {bits.nbytes() / 2}, owner, {}, dlpack_type(DataType::kBfloat16),
          nb::device::cpu::value};
}

}  // namespace halay::python

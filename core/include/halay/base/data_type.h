#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "halay/base/half.h"

namespace halay {

enum class DataType : std::uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64
};

/// Lists the C++ type of each DataType, in the enum's order. `visit_type` and `data_type_of` are
/// built on it.
using ElementTypes =
    std::tuple<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
               std::uint64_t, std::int64_t, Float16, Bfloat16, float, double>;

/// Calls `visitor` with a zero of the C++ type that `type` names.
template <std::size_t kIndex = 0, class Visitor>
constexpr auto visit_type(DataType type, Visitor&& visitor) {
  if constexpr (kIndex + 1 < std::tuple_size_v<ElementTypes>) {
    if (static_cast<std::size_t>(type) != kIndex) return visit_type<kIndex + 1>(type, visitor);
  }
  return visitor(std::tuple_element_t<kIndex, ElementTypes>{});
}

constexpr std::int64_t bytes_per_element(DataType type) {
  return visit_type(type, [](auto zero) { return static_cast<std::int64_t>(sizeof(zero)); });
}

constexpr std::string_view name_of(DataType type) {
  constexpr std::array kNames{"uint8",  "int8",  "uint16",  "int16",    "uint32",  "int32",
                              "uint64", "int64", "float16", "bfloat16", "float32", "float64"};
  return kNames.at(static_cast<std::size_t>(type));
}

/// Returns the DataType of T. Any other one-byte type, such as char, counts as kUint8.
template <class T, std::size_t kIndex = 0>
constexpr DataType data_type_of() {
  if constexpr (kIndex == std::tuple_size_v<ElementTypes>) {
    static_assert(sizeof(T) == 1, "this type has no DataType");
    return DataType::kUint8;
  } else if constexpr (std::is_same_v<T, std::tuple_element_t<kIndex, ElementTypes>>) {
    return static_cast<DataType>(kIndex);
  } else {
    return data_type_of<T, kIndex + 1>();
  }
}

}  // namespace halay

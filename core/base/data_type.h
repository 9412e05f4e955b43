#pragma once

#include <cstdint>
#include <type_traits>

namespace halay {

enum class DataType : std::uint8_t { kUint8, kInt32, kInt64, kFloat32, kFloat64 };

/// Calls `visitor` with a zero of the C++ type that `type` names.
template <class Visitor>
constexpr auto visit_type(DataType type, Visitor&& visitor) {
  switch (type) {
    case DataType::kUint8:
      return visitor(std::uint8_t{});
    case DataType::kInt32:
      return visitor(std::int32_t{});
    case DataType::kInt64:
      return visitor(std::int64_t{});
    case DataType::kFloat32:
      return visitor(float{});
    case DataType::kFloat64:
      break;
  }
  return visitor(double{});
}

constexpr std::int64_t bytes_per_element(DataType type) {
  return visit_type(type, [](auto zero) { return static_cast<std::int64_t>(sizeof(zero)); });
}

template <class T>
constexpr DataType data_type_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DataType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DataType::kFloat64;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return DataType::kInt32;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return DataType::kInt64;
  } else {
    static_assert(sizeof(T) == 1, "this type has no DataType");
    return DataType::kUint8;
  }
}

}  // namespace halay

#pragma once

#include <type_traits>

namespace halay {

/// The type in which to do arithmetic on an element of type T: float for the two 16-bit floats,
/// and otherwise T itself.
template <class T>
using Widened = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

}  // namespace halay

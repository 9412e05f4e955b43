#pragma once

#include <oneapi/dnnl/dnnl.hpp>

// This header hides the one difference between oneDNN 2 and 3 that matters here: version 3 builds a
// primitive descriptor directly, without a `desc` first.
namespace halay::cpu {

template <class Operation, class... Arguments>
typename Operation::primitive_desc describe(const dnnl::engine& engine,
                                            const dnnl::primitive_attr& attributes,
                                            const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., attributes};
#else
  return {typename Operation::desc(arguments...), attributes, engine};
#endif
}

template <class Operation, class Forward, class... Arguments>
typename Operation::primitive_desc describe_backward(const dnnl::engine& engine,
                                                     const dnnl::primitive_attr& attributes,
                                                     const Forward& forward,
                                                     const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., forward, attributes};
#else
  return {typename Operation::desc(arguments...), attributes, engine, forward};
#endif
}

}  // namespace halay::cpu

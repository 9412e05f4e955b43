#include <stdexcept>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

#undef HALAY_LANES
#define HALAY_LANES HWY_INLINE
#include "core/kernels/elementwise-inl.h"

/// `args` is a private copy, so the compiler knows that no store changes it.
template <class Args>
void apply_range(const Args args, Range range) {
  for_each_vector(range, [&](auto d, std::int64_t i) HWY_ATTR { apply(d, args, i); });
}

template <class Args>
void run(const Args& args) {
  std::int64_t run_elements = 4096;
  if constexpr (requires { args.row_elements; }) run_elements = args.row_elements;
  parallel_for(divide_up(args.elements, run_elements), run_elements, [&](Range runs) {
    for (std::int64_t index = runs.begin; index < runs.end; ++index) {
      const std::int64_t begin = index * run_elements;
      apply_range(args, {begin, std::min(begin + run_elements, args.elements)});
    }
  });
}

Kernel elementwise_kernel(const ops::Op& any) {
  return std::visit(
      []<class Op>(const Op& op) -> Kernel {
        if constexpr (kernels::Elementwise<Op>) {
          return [op](const Frame& frame) { run(kernels::bind(op, frame)); };
        } else {
          throw std::logic_error("not an element-wise op");
        }
      },
      any);
}

void run_scale(const kernels::Scale& args) { run(args); }

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(elementwise_kernel);
HWY_EXPORT(run_scale);

Kernel compile_elementwise(const ops::Op& op) {
  return HWY_DYNAMIC_DISPATCH(elementwise_kernel)(op);
}

void scale(const kernels::Scale& args) { HWY_DYNAMIC_DISPATCH(run_scale)(args); }

}  // namespace halay::cpu
#endif

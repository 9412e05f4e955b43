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

template <class D>
HALAY_LANES auto load(D d, kernels::Floats values, std::int64_t i) {
  return hn::LoadU(d, static_cast<const float*>(values.data) + i);
}

template <class D, class V>
HALAY_LANES void store(V vector, D d, kernels::Floats values, std::int64_t i) {
  hn::StoreU(vector, d, static_cast<float*>(values.data) + i);
}

#include "core/kernels/elementwise-inl.h"
// The files below use the helpers of lanes-inl.h, so they must come after it.
#include "core/kernels/activation-inl.h"
#include "core/kernels/average_pool-inl.h"
#include "core/kernels/sequence-inl.h"
#include "core/kernels/upsample-inl.h"

/// `args` is passed by value, so the compiler knows that no store in the loop can change it.
template <class Args>
void apply_range(const Args args, Range range) {
  if constexpr (kernels::Scalar<Args>) {
    for (std::int64_t i = range.begin; i < range.end; ++i) args(i);
  } else if constexpr (kernels::ByRows<Args>) {
    for (std::int64_t row = range.begin / args.row_elements; row * args.row_elements < range.end;
         ++row) {
      for_each_vector({0, args.row_elements},
                      [&](auto d, std::int64_t column) HWY_ATTR { apply(d, args, row, column); });
    }
  } else {
    for_each_vector(range, [&](auto d, std::int64_t i) HWY_ATTR { apply(d, args, i); });
  }
}

void run_flat(const kernels::Flat& kernel) {
  std::visit(
      []<class Args>(const Args& args) {
        std::int64_t run_elements = 4096;
        if constexpr (kernels::ByRows<Args>) run_elements = args.row_elements;
        parallel_for(divide_up(args.elements, run_elements), run_elements, [&](Range runs) {
          apply_range(
              args, {runs.begin * run_elements, std::min(runs.end * run_elements, args.elements)});
        });
      },
      kernel);
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(run_flat);

void run(const kernels::Flat& kernel) { HWY_DYNAMIC_DISPATCH(run_flat)(kernel); }

}  // namespace halay::cpu
#endif

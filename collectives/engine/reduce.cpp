#include "collectives/engine/reduce.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/engine/reduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <ReduceOp kOp, class D, class T>
HWY_INLINE void reduce_lanes(D d, T* target, const T* source) {
  const auto ours = hn::LoadU(d, target);
  const auto theirs = hn::LoadU(d, source);
  if constexpr (kOp == ReduceOp::kSum) hn::StoreU(hn::Add(ours, theirs), d, target);
  if constexpr (kOp == ReduceOp::kMin) hn::StoreU(hn::Min(ours, theirs), d, target);
  if constexpr (kOp == ReduceOp::kMax) hn::StoreU(hn::Max(ours, theirs), d, target);
}

template <ReduceOp kOp, class T>
void reduce_span(std::span<T> target, const T* source) {
  const hn::ScalableTag<T> full;
  std::size_t index = 0;
  for (; index + hn::Lanes(full) <= target.size(); index += hn::Lanes(full)) {
    reduce_lanes<kOp>(full, &target[index], source + index);
  }
  for (; index < target.size(); ++index) {
    reduce_lanes<kOp>(hn::CappedTag<T, 1>(), &target[index], source + index);
  }
}

void reduce_view(BufferView target, const std::byte* source, ReduceOp op) {
  visit_type(target.type, [&]<class T>(T /*zero*/) {
    const auto* values = reinterpret_cast<const T*>(source);
    if (op == ReduceOp::kSum) reduce_span<ReduceOp::kSum>(target.as<T>(), values);
    if (op == ReduceOp::kMin) reduce_span<ReduceOp::kMin>(target.as<T>(), values);
    if (op == ReduceOp::kMax) reduce_span<ReduceOp::kMax>(target.as<T>(), values);
  });
}

}  // namespace halay::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay {

HWY_EXPORT(reduce_view);

void reduce_into(BufferView target, const std::byte* source, ReduceOp op) {
  HWY_DYNAMIC_DISPATCH(reduce_view)(target, source, op);
}

}  // namespace halay
#endif

// Helpers for Highway kernels. No include guard: it is included inside each target's namespace.

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `body(d, i)` with full vectors across `range`, then with single lanes for the rest.
template <class Body>
HWY_INLINE void for_each_vector(Range range, const Body& body) {
  const hn::ScalableTag<float> full;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(full));
  std::int64_t i = range.begin;
  for (; i + lanes <= range.end; i += lanes) body(full, i);
  for (; i < range.end; ++i) body(hn::CappedTag<float, 1>(), i);
}

// These are helpers for Highway kernels. The file has no include guard, because it is included
// inside each Highway target's namespace.

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Vector = hn::Vec<Full>;
constexpr std::int64_t kLanes = hn::MaxLanes(Full());
/// A cache line holds this many floats.
constexpr int kLineElements = 16;

/// An array of vectors, or of such arrays. std::array cannot be used, because an implicit
/// constructor is compiled for a different instruction set than the vectors are.
template <int kCount, class Element = Vector>
struct Line {
  HWY_INLINE Line() {}  // NOLINT(modernize-use-equals-default): that would be implicit too
  HWY_INLINE Line(Element first, Element second) : values{first, second} {}

  HWY_INLINE Element& operator[](int index) { return values[index]; }
  HWY_INLINE const Element& operator[](int index) const { return values[index]; }

  Element values[kCount];  // NOLINT(modernize-avoid-c-arrays)
};

template <class Body, int... kIndex>
HWY_INLINE void call_each(const Body& body, std::integer_sequence<int, kIndex...> /*indices*/) {
  (body(std::integral_constant<int, kIndex>()), ...);
}

/// Calls `body` with each index below kCount as a compile-time constant, so that arrays of vectors
/// can stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  call_each(body, std::make_integer_sequence<int, kCount>());
}

/// Calls `body(i)` at the start of each full vector needed to cover `count` elements, which must be
/// at least kLanes. The last vector may overlap the one before it, so `body` must not read what it
/// writes.
template <class Body>
HWY_INLINE void cover_with_vectors(std::int64_t count, const Body& body) {
  for (std::int64_t i = 0; i < count; i += kLanes) body(std::min(i, count - kLanes));
}

/// Calls `body(d, i)` with full vectors across `range`, then with single lanes for the rest.
template <class Body>
HWY_INLINE void for_each_vector(Range range, const Body& body) {
  std::int64_t i = range.begin;
  for (; i + kLanes <= range.end; i += kLanes) body(Full(), i);
  for (; i < range.end; ++i) body(hn::CappedTag<float, 1>(), i);
}

/// Returns the sum of `term(d, i)`, which gives a vector, over `count` elements.
template <class Term>
HWY_INLINE float sum_of(std::int64_t count, const Term& term) {
  Vector sums = hn::Zero(Full());
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums = hn::Add(sums, term(Full(), i));
  float sum = hn::GetLane(hn::SumOfLanes(Full(), sums));
  for (; i < count; ++i) sum += hn::GetLane(term(hn::CappedTag<float, 1>(), i));
  return sum;
}

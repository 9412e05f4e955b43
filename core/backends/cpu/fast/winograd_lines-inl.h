// These are Winograd's transforms along one axis. The file has no include guard, because it is
// included inside each Highway target's namespace, after lanes-inl.h.
//
// A convolution is a product of two polynomials. If both are evaluated at kPoints points, the
// product takes kPoints multiplications. The points are 0, pairs of opposite numbers, and infinity.
// Opposite points share their even and odd terms, which halves the work of each transform.

template <int kPoints>
struct Points {
  static constexpr int kPairs = kPoints / 2 - 1;

  /// Returns the positive point of pair `index`. The points are exact in float32, and lie near 1 on
  /// both sides of it, which amplifies rounding errors least.
  static constexpr double pair(int index) {
    return kPoints == 6 ? (index == 0 ? 0.625 : 1.5) : (index == 0 ? 0.5 : index);
  }

  static constexpr double power(int index, int exponent) {
    return exponent == 0 ? 1 : pair(index) * power(index, exponent - 1);
  }

  /// Returns the coefficients, by ascending power of y, of the product of (y - p^2) over all pairs
  /// p except `skipped`.
  static constexpr std::array<double, kPairs + 1> vanishing(int skipped) {
    std::array<double, kPairs + 1> terms{1};
    for (int index = 0; index < kPairs; ++index) {
      for (int term = kPairs; term >= 0 && index != skipped; --term)
        terms[term] = (term > 0 ? terms[term - 1] : 0) - power(index, 2) * terms[term];
    }
    return terms;
  }

  /// Returns the reciprocal of the product of this point's distances to the other finite points.
  static constexpr double scale(int point) {
    if (point == kPoints - 1) return 1;
    if (point == 0) return 1 / vanishing(-1)[0];
    const int own = (point - 1) / 2;
    double distances = 2 * power(own, 2);
    for (int index = 0; index < kPairs; ++index)
      distances *= index == own ? 1 : power(own, 2) - power(index, 2);
    return 1 / distances;
  }
};

HWY_INLINE Vector constant(double value) { return hn::Set(Full(), static_cast<float>(value)); }

/// Evaluates the polynomial with the coefficients `terms` at each point.
template <int kPoints, int kTerms>
HWY_INLINE Line<kPoints> evaluate(const Line<kTerms>& terms) {
  using At = Points<kPoints>;
  Line<kPoints> values;
  values[0] = terms[0];
  values[kPoints - 1] = terms[kTerms - 1];
  unrolled<At::kPairs>([&](auto pair) HWY_ATTR {
    Line<2> parts{terms[0], terms[1]};
    unrolled<kTerms - 2>([&](auto term) HWY_ATTR {
      constexpr double kPower = At::power(decltype(pair)::value, decltype(term)::value / 2 * 2 + 2);
      parts[term % 2] = hn::MulAdd(constant(kPower), terms[term + 2], parts[term % 2]);
    });
    values[1 + 2 * pair] = hn::MulAdd(constant(At::pair(pair)), parts[1], parts[0]);
    values[2 + 2 * pair] = hn::NegMulAdd(constant(At::pair(pair)), parts[1], parts[0]);
  });
  return values;
}

/// Applies the transpose of `evaluate`.
template <int kPoints, int kTerms>
HWY_INLINE Line<kTerms> evaluate_transposed(const Line<kPoints>& values) {
  using At = Points<kPoints>;
  Line<kTerms> terms;
  unrolled<At::kPairs>([&](auto pair) HWY_ATTR {
    const Line<2> parts{hn::Add(values[1 + 2 * pair], values[2 + 2 * pair]),
                        hn::Sub(values[1 + 2 * pair], values[2 + 2 * pair])};
    unrolled<kTerms>([&](auto term) HWY_ATTR {
      constexpr double kPower = At::power(decltype(pair)::value, decltype(term)::value);
      if (pair > 0) {
        terms[term] = hn::MulAdd(constant(kPower), parts[term % 2], terms[term]);
      } else if (term == 0 || term == kTerms - 1) {
        terms[term] = hn::MulAdd(constant(kPower), parts[term % 2],
                                 term == 0 ? values[0] : values[kPoints - 1]);
      } else {
        terms[term] = hn::Mul(constant(kPower), parts[term % 2]);
      }
    });
  });
  return terms;
}

/// Applies the transpose of interpolation, without the factor `scale`. For each point, the pixels
/// are weighted by the coefficients of the polynomial that is zero at all the other points.
template <int kPoints>
HWY_INLINE Line<kPoints> interpolate_transposed(const Line<kPoints>& pixels) {
  using At = Points<kPoints>;
  const auto weigh = [&](auto skipped, int first) HWY_ATTR {
    constexpr int kSkipped = decltype(skipped)::value;
    constexpr int kDegree = kSkipped < 0 ? At::kPairs : At::kPairs - 1;
    Vector sum = pixels[first + 2 * kDegree];
    unrolled<kDegree>([&](auto term) HWY_ATTR {
      constexpr double kWeight = At::vanishing(kSkipped)[decltype(term)::value];
      sum = hn::MulAdd(constant(kWeight), pixels[first + 2 * term], sum);
    });
    return sum;
  };
  Line<kPoints> values;
  values[0] = weigh(std::integral_constant<int, -1>(), 0);
  values[kPoints - 1] = weigh(std::integral_constant<int, -1>(), 1);
  unrolled<At::kPairs>([&](auto pair) HWY_ATTR {
    const Vector odd = weigh(pair, 1);
    const Vector even = weigh(pair, 2);
    values[1 + 2 * pair] = hn::MulAdd(constant(At::pair(pair)), odd, even);
    values[2 + 2 * pair] = hn::NegMulAdd(constant(At::pair(pair)), odd, even);
  });
  return values;
}

/// A Line is never copied whole, since GCC would move it through memory in pieces of 16 bytes.
template <int kPoints>
HWY_INLINE Line<kPoints> scaled(const Line<kPoints>& values) {
  Line<kPoints> result;
  unrolled<kPoints>([&](auto point) HWY_ATTR {
    constexpr double kScale = Points<kPoints>::scale(decltype(point)::value);
    result[point] = hn::Mul(values[point], constant(kScale));
  });
  return result;
}

template <int kPoints, int kTerms>
HWY_INLINE Line<kPoints> evaluate_scaled(const Line<kTerms>& terms) {
  return scaled<kPoints>(evaluate<kPoints, kTerms>(terms));
}

template <int kPoints, int kTerms>
HWY_INLINE Line<kTerms> evaluate_transposed_scaled(const Line<kPoints>& values) {
  return evaluate_transposed<kPoints, kTerms>(scaled<kPoints>(values));
}

/// Applies kTransform down the columns of a square, and then along its rows. `load` and `store`
/// take row-major indices.
template <int kIn, int kOut, auto kTransform, class Load, class Store>
HWY_INLINE void both_axes(const Load& load, const Store& store) {
  Line<kOut, Line<kIn>> half;
#pragma GCC unroll 1
  for (int column = 0; column < kIn; ++column) {
    Line<kIn> in;
    unrolled<kIn>([&](auto row) HWY_ATTR { in[row] = load(row * kIn + column); });
    const Line<kOut> out = kTransform(in);
    unrolled<kOut>([&](auto row) HWY_ATTR { half[row][column] = out[row]; });
  }
#pragma GCC unroll 1
  for (int row = 0; row < kOut; ++row) {
    const Line<kOut> out = kTransform(half[row]);
    unrolled<kOut>([&](auto column) HWY_ATTR { store(row * kOut + column, out[column]); });
  }
}

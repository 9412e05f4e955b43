// Include this file in the same way as elementwise-inl.h, and after it.

/// Evaluates the polynomial with these coefficients, the constant one first.
template <class D, class V, class... Higher>
HALAY_LANES V polynomial(D d, V x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return hn::Set(d, constant);
  } else {
    return hn::MulAdd(polynomial(d, x, higher...), x, hn::Set(d, constant));
  }
}

/// Returns e^x for x up to 88, with a relative error below 3e-7. Below -87 it returns 0. Unlike
/// Highway's, it keeps a NaN.
template <class D, class V>
HALAY_LANES V exponential(D d, V x) {
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
  const V shifter = hn::Set(d, 0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, hn::Set(d, 1.44269504F), shifter);
  const V n = hn::Sub(shifted, shifter);
  // The logarithm of 2 is subtracted in two parts, of which the first gives an exact product.
  const V rest =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::MulAdd(n, hn::Set(d, -0.693359375F), x));
  const V power =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  const V series =
      polynomial(d, rest, 1.0F, 1.0F, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F);
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.0F)), hn::Mul(series, power));
}

/// GELU and SiLU are x times a gate between 0 and 1, and sigmoid is SiLU's gate. This returns the
/// gate, and sets `slope` to its derivative.
template <class D, class V>
HALAY_LANES V activation_gate(D d, ops::ActivationFunction function, V x, V& slope) {
  const V one = hn::Set(d, 1.0F);
  const V square = hn::Mul(x, x);
  if (function == ops::ActivationFunction::kGelu) {
    // The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 8e-8.
    slope = hn::Mul(exponential(d, hn::Mul(square, hn::Set(d, -0.5F))), hn::Set(d, 0.398942280F));
    const V t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.2316419F), one));
    const V tail = hn::Mul(
        hn::Mul(slope, t),
        polynomial(d, t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F));
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
  }
  // SiLU's gate is sigmoid(x). That of GELU's tanh form is sigmoid(linear x + cubic x^3).
  const bool is_silu = function != ops::ActivationFunction::kGeluTanh;
  const float linear = is_silu ? 1.0F : 1.59576912F;
  const float cubic = is_silu ? 0.0F : 1.59576912F * 0.044715F;
  const V negated = hn::Mul(x, polynomial(d, square, -linear, -cubic));
  const V gate = hn::Div(one, hn::Add(one, exponential(d, hn::Min(negated, hn::Set(d, 87.0F)))));
  slope = hn::Mul(hn::Mul(gate, hn::Sub(one, gate)), polynomial(d, square, linear, 3 * cubic));
  return gate;
}

/// Returns the function's value, and sets `slope` to its derivative.
template <class D, class V>
HALAY_LANES V activate(D d, ops::ActivationFunction function, V x, V& slope) {
  const bool is_tanh = function == ops::ActivationFunction::kTanh;
  const V gate = activation_gate(d, function, is_tanh ? hn::Add(x, x) : x, slope);
  if (function == ops::ActivationFunction::kSigmoid) {
    // The gate's exponent is clamped, which drops a NaN on some processors.
    return hn::IfThenElse(hn::Lt(hn::Set(d, -1.0F), hn::Abs(x)), gate, x);
  }
  if (!is_tanh) {
    slope = hn::MulAdd(x, slope, gate);
    return hn::Mul(x, gate);
  }
  // tanh(x) is 2 sigmoid(2x) - 1. Near 0 that difference loses digits, so a series replaces it.
  slope = hn::Mul(slope, hn::Set(d, 4.0F));
  const V series = hn::Mul(
      x, polynomial(d, hn::Mul(x, x), 1.0F, -1 / 3.0F, 2 / 15.0F, -17 / 315.0F, 62 / 2835.0F));
  return hn::IfThenElse(hn::Lt(hn::Set(d, 0.3F), hn::Abs(x)),
                        hn::MulAdd(gate, hn::Set(d, 2.0F), hn::Set(d, -1.0F)), series);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Activation& args, std::int64_t i) {
  auto slope = hn::Zero(d);
  const auto value = activate(d, args.function, load(d, args.input, i), slope);
  store(hn::Mul(value, load_or(d, args.factor, i, 1)), d, args.output, i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::ActivationGradient& args, std::int64_t i) {
  const auto above = load(d, args.output_gradient, i);
  auto slope = hn::Zero(d);
  const auto value = activate(d, args.function, load(d, args.input, i), slope);
  store(hn::Mul(hn::Mul(above, load_or(d, args.factor, i, 1)), slope), d, args.input_gradient, i);
  if (args.factor.present()) store(hn::Mul(above, value), d, args.factor_gradient, i);
}

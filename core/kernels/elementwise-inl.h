// This file holds the arithmetic of the element-wise ops, written once for all back ends.
//
// It has no include guard: a back end includes it inside a namespace, once for each instruction
// set. That namespace provides `hn`, with Highway's operations or equivalents, `load` and `store`
// for kernels::Floats, and HALAY_LANES, which marks a function as inline code for that target.
// `apply(d, args, i)` processes one vector of type `d`, starting at element i. Kernels that have
// `row_elements` get a row and a column instead of i. A GPU passes the row as an `int`, and a
// kernel divides in that type, because a GPU has no fast 64-bit division.
//
// No optimizer uses a fused multiply-add, so every processor rounds an update the same way.

/// Loads from an optional operand, or returns `otherwise` in every lane if the operand is absent.
template <class D>
HALAY_LANES auto load_or(D d, const float* values, std::int64_t i, float otherwise) {
  return values != nullptr ? hn::LoadU(d, values + i) : hn::Set(d, otherwise);
}

template <class D>
HALAY_LANES auto load_or(D d, kernels::Floats values, std::int64_t i, float otherwise) {
  return values.present() ? load(d, values, i) : hn::Set(d, otherwise);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Add& args, std::int64_t i) {
  store(hn::Add(load(d, args.left, i), load(d, args.right, i)), d, args.sum, i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Scale& args, std::int64_t i) {
  hn::StoreU(hn::Mul(hn::LoadU(d, args.values + i), hn::Set(d, *args.factor)), d, args.values + i);
}

template <class D, class V>
HALAY_LANES V rectified(D d, V value) {
  // Max is not used here, because it would turn a NaN into zero.
  return hn::IfThenZeroElse(hn::Lt(value, hn::Zero(d)), value);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Relu& args, std::int64_t i) {
  store(rectified(d, load(d, args.input, i)), d, args.output, i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::ReluGradient& args, std::int64_t i) {
  const auto active = hn::Lt(hn::Zero(d), load(d, args.output, i));
  auto above = load(d, args.output_gradient, i);
  if (args.addend.present()) above = hn::Add(above, load(d, args.addend, i));
  store(hn::IfThenElseZero(active, above), d, args.input_gradient, i);
}

/// MurmurHash3's 32-bit finalizer: each input bit flips about half of the output bits.
template <class D, class V>
HALAY_LANES V avalanche(D d, V bits) {
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(d, 0x85EBCA6BU));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(d, 0xC2B2AE35U));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

/// Returns for each lane whether dropout keeps it. `key` is the sample's, and `elements` are
/// unsigned indices within the sample. `threshold` is the rate times 2^24.
template <class D, class Indices>
HALAY_LANES auto dropout_keeps(D d, std::uint64_t key, Indices elements, float threshold) {
  const hn::RebindToUnsigned<D> words;
  auto bits = avalanche(words, hn::Add(elements, hn::Set(words, static_cast<std::uint32_t>(key))));
  bits = avalanche(words, hn::Xor(bits, hn::Set(words, static_cast<std::uint32_t>(key >> 32U))));
  const auto draw = hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<8>(bits)));
  return hn::Ge(draw, hn::Set(d, threshold));
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Dropout& args, std::int64_t row, std::int64_t column) {
  const hn::RebindToUnsigned<D> words;
  const std::int64_t i = row * args.row_elements + column;
  const auto elements =
      hn::Add(hn::Iota(words, 0), hn::Set(words, static_cast<std::uint32_t>(column)));
  const auto keeps =
      dropout_keeps(d, args.row_keys.bits(args.first_sample + row), elements, args.threshold);
  const auto kept = hn::Mul(load_or(d, args.input, i, 1), hn::Set(d, args.scale));
  store(hn::IfThenElseZero(keeps, kept), d, args.output, i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::Normalize& args, std::int64_t row, std::int64_t c) {
  const std::int64_t i = row * args.row_elements + c;
  const auto centred = hn::Sub(load(d, args.input, i), hn::LoadU(d, args.mean + c));
  const auto factor =
      hn::Mul(hn::LoadU(d, args.inverse_deviation + c), hn::LoadU(d, args.scale + c));
  auto value = hn::Add(hn::Mul(centred, factor), hn::LoadU(d, args.shift + c));
  if (args.addend.present()) value = hn::Add(value, load(d, args.addend, i));
  store(args.relu ? rectified(d, value) : value, d, args.output, i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::NormalizeGradient& args, std::int64_t row,
                       std::int64_t c) {
  const std::int64_t i = row * args.row_elements + c;
  const auto centred = hn::Sub(load(d, args.input, i), hn::LoadU(d, args.mean + c));
  const auto trend =
      hn::Add(hn::Mul(centred, hn::LoadU(d, args.slope + c)), hn::LoadU(d, args.level + c));
  const auto factor =
      hn::Mul(hn::LoadU(d, args.inverse_deviation + c), hn::LoadU(d, args.scale + c));
  store(hn::Mul(hn::Sub(load(d, args.output_gradient, i), trend), factor), d, args.input_gradient,
        i);
}

template <class D>
HALAY_LANES auto decayed_gradient(D d, const kernels::UpdateTerms& terms, std::int64_t i) {
  const auto decay = hn::Mul(hn::Set(d, terms.weight_decay), hn::LoadU(d, terms.weights + i));
  const auto factor = hn::Set(d, terms.gradient_factor != nullptr ? *terms.gradient_factor : 1.0F);
  return hn::Add(hn::Mul(hn::LoadU(d, terms.gradients + i), factor), decay);
}

/// Updates the running average with `value`, and returns the new average.
template <class D, class V>
HALAY_LANES V blend(D d, const kernels::RunningAverage& state, std::int64_t i, V value) {
  const V average = hn::Add(hn::Mul(hn::Set(d, state.keep), hn::LoadU(d, state.average + i)),
                            hn::Mul(hn::Set(d, state.take), value));
  hn::StoreU(average, d, state.average + i);
  return average;
}

template <class D>
HALAY_LANES void apply(D d, const kernels::MovingAverage& args, std::int64_t i) {
  blend(d, args.average, i, hn::LoadU(d, args.values + i));
}

template <class D, class V>
HALAY_LANES V with_momentum(D d, const kernels::Momentum& state, std::int64_t i, V direction) {
  if (state.velocity == nullptr) return direction;
  return blend(d, kernels::RunningAverage{state.velocity, state.momentum, 1}, i, direction);
}

template <class D, class V>
HALAY_LANES void update_weights(D d, const kernels::UpdateTerms& terms, std::int64_t i, V direction,
                                float shrink = 1) {
  const V weights = hn::Mul(hn::LoadU(d, terms.weights + i), hn::Set(d, shrink));
  hn::StoreU(hn::Sub(weights, hn::Mul(hn::Set(d, terms.rate), direction)), d, terms.weights + i);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::SgdUpdate& args, std::int64_t i) {
  const auto gradient = decayed_gradient(d, args.terms, i);
  update_weights(d, args.terms, i, with_momentum(d, args.momentum, i, gradient));
}

template <class D>
HALAY_LANES void apply(D d, const kernels::RmsPropUpdate& args, std::int64_t i) {
  const auto gradient = decayed_gradient(d, args.terms, i);
  const auto root = hn::Sqrt(blend(d, args.mean_square, i, hn::Mul(gradient, gradient)));
  const auto direction = hn::Div(gradient, hn::Add(root, hn::Set(d, args.epsilon)));
  update_weights(d, args.terms, i, with_momentum(d, args.momentum, i, direction));
}

template <class D>
HALAY_LANES void apply(D d, const kernels::AdamUpdate& args, std::int64_t i) {
  const auto gradient = decayed_gradient(d, args.terms, i);
  const auto mean = blend(d, args.mean, i, gradient);
  const auto root = hn::Mul(hn::Sqrt(blend(d, args.mean_square, i, hn::Mul(gradient, gradient))),
                            hn::Set(d, args.root_correction));
  update_weights(d, args.terms, i, hn::Div(mean, hn::Add(root, hn::Set(d, args.epsilon))),
                 args.shrink);
}

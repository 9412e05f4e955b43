// Include this file in the same way as elementwise-inl.h, and after it.

/// In both directions, a pixel of the target is a weighted sum over a rectangle of the source.
template <class D, class Index>
HALAY_LANES void apply(D d, const kernels::Upsample& args, Index pixel, std::int64_t c) {
  const kernels::UpsampleAxis& down = args.down;
  const kernels::UpsampleAxis& across = args.across;
  const bool shrinks = args.is_gradient;
  const std::int64_t target_factor = shrinks ? 1 : down.factor;
  const std::int64_t source_factor = shrinks ? down.factor : 1;
  const auto [image, y, x] =
      kernels::locate(pixel, down.inputs * target_factor, across.inputs * target_factor);
  const Range rows = shrinks ? down.outputs_over(y) : down.inputs_under(y);
  const Range columns = shrinks ? across.outputs_over(x) : across.inputs_under(x);
  auto sum = hn::Zero(d);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float share = shrinks ? down.weight(y, row) : down.weight(row, y);
    const std::int64_t first =
        (image * down.inputs * source_factor + row) * across.inputs * source_factor;
    for (std::int64_t column = columns.begin; column < columns.end; ++column) {
      const float weight = share * (shrinks ? across.weight(x, column) : across.weight(column, x));
      sum = hn::MulAdd(hn::Set(d, weight),
                       load(d, args.source, (first + column) * args.row_elements + c), sum);
    }
  }
  store(sum, d, args.target, pixel * args.row_elements + c);
}

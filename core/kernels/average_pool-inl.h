// This file holds the arithmetic of average pooling. A back end includes it in the same way as
// elementwise-inl.h.

/// Sums a rectangle of the source image, and divides by the window's area. `first` is the index of
/// the image's first pixel.
template <class D>
HALAY_LANES auto window_mean(D d, const kernels::AveragePool& args, std::int64_t first,
                             std::int64_t width, Range rows, Range columns, std::int64_t c) {
  auto sum = hn::Zero(d);
  for (std::int64_t y = rows.begin; y < rows.end; ++y) {
    for (std::int64_t x = columns.begin; x < columns.end; ++x) {
      sum =
          hn::Add(sum, hn::LoadU(d, args.source + (first + y * width + x) * args.row_elements + c));
    }
  }
  return hn::Div(sum,
                 hn::Set(d, static_cast<float>(args.down.window.size * args.across.window.size)));
}

template <class D>
HALAY_LANES void apply(D d, const kernels::AveragePool& args, std::int64_t pixel, std::int64_t c) {
  const std::int64_t line = pixel / args.across.outputs;
  const std::int64_t image = line / args.down.outputs;
  hn::StoreU(window_mean(d, args, image * args.down.inputs * args.across.inputs, args.across.inputs,
                         args.down.inputs_under(line % args.down.outputs),
                         args.across.inputs_under(pixel % args.across.outputs), c),
             d, args.target + pixel * args.row_elements + c);
}

template <class D>
HALAY_LANES void apply(D d, const kernels::AveragePoolGradient& args, std::int64_t pixel,
                       std::int64_t c) {
  const std::int64_t line = pixel / args.across.inputs;
  const std::int64_t image = line / args.down.inputs;
  hn::StoreU(window_mean(d, args, image * args.down.outputs * args.across.outputs,
                         args.across.outputs, args.down.outputs_over(line % args.down.inputs),
                         args.across.outputs_over(pixel % args.across.inputs), c),
             d, args.target + pixel * args.row_elements + c);
}

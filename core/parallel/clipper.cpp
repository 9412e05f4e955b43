#include "core/parallel/clipper.h"

#include <array>

#include "core/graph/model_impl.h"

namespace halay {

Clipper::Clipper(const Model& model, const Gradients& gradients, double max_norm, bool scales)
    : device_(model.device()),
      partners_(gradients.shards != nullptr ? &gradients.group : nullptr),
      norm_(device_.allocate(1, DataType::kFloat32)),
      factor_(device_.allocate(1, DataType::kFloat32)) {
  constexpr std::int64_t kBlock = ops::SumSquares::kBlockElements;
  if (const Split* split = model.options().split) partners_ = &split->holders();
  const ParameterLayout& layout = layout_of(model);
  const Range trained{0, layout.trained_elements()};
  std::int64_t count = 0;
  for (const bool split : {false, true}) {
    for (const Range run : layout.runs(split)) {
      const Range elements = run.overlap(trained);
      const std::int64_t first = count;
      count += divide_up(elements.size(), kBlock);
      // Every part holds the unsplit layers, so only the first part counts them.
      if (!split && layout.part() > 0) continue;
      for (const Range own : owned_parts(elements, gradients.shards)) {
        const Range sums{first + (own.begin - elements.begin) / kBlock,
                         first + divide_up(own.end - elements.begin, kBlock)};
        const ops::SumSquares op{{0, {own.size()}}, {1, {sums.size()}, DataType::kFloat64}};
        squares_.push_back({gradients.values.slice(own), sums, device_.compile(op)});
      }
    }
  }
  sums_ = device_.allocate(count, DataType::kFloat64);

  ops::ClipNorm op{.sums = {1, {count}, DataType::kFloat64},
                   .max_norm = max_norm,
                   .norm = {2, {1}},
                   .factor = {3, {1}}};
  for (const Range own : owned_parts(scales ? trained : Range(), gradients.shards)) {
    op.values = {0, {own.size()}};
    clips_.push_back({gradients.values.slice(own), {0, count}, device_.compile(op)});
  }
  if (clips_.empty()) clips_.push_back({{}, {0, count}, device_.compile(op)});
}

void Clipper::run() const {
  const auto launch = [&](const std::vector<Run>& runs) {
    for (const Run& run : runs) {
      const std::array slots{run.gradients.data, sums_.view().slice(run.sums).data, norm().data,
                             factor().data};
      run.kernel({.slots = slots});
    }
  };
  if (partners_ != nullptr) device_.zero(sums_.view());
  launch(squares_);
  if (partners_ != nullptr) partners_->allreduce(sums_.view());
  launch(clips_);
}

}  // namespace halay

#include "core/parallel/asynchronous.h"

#include <algorithm>

#include "core/base/trace.h"
#include "core/graph/model_impl.h"
#include "halay/base/errors.h"

namespace halay {

AsynchronousStrategy::AsynchronousStrategy(const StrategyParts& parts)
    : model_(parts.model),
      local_update_(parts, model_.gradients(), nullptr),
      centre_(std::make_unique<Centre>(parts.group, parts.options.sync,
                                       layout_of(model_).gradient_elements(),
                                       layout_of(model_).trained_elements())) {}

BufferView AsynchronousStrategy::weights() const {
  return model_.weights().slice({0, layout_of(model_).gradient_elements()});
}

Range AsynchronousStrategy::begin_round(Range steps, Centre::WantsPause wants_pause) {
  model_.device().copy_now(weights(), view_of(centre_->pulled()));
  pulled_step_ = steps.begin - 1;
  return centre_->begin_round(steps, std::move(wants_pause));
}

Centre::News AsynchronousStrategy::commit(std::vector<StepResult> results,
                                          const std::function<void(Range)>& on_window) {
  return pull([&] {
    model_.device().copy_now(weights(), view_of(centre_->own()));
    return centre_->commit(std::move(results), on_window);
  });
}

Centre::News AsynchronousStrategy::end_round() {
  Centre::News news = pull([&] { return centre_->end_round(); });
  pulled_step_.reset();
  return news;
}

Centre::News AsynchronousStrategy::pull(const std::function<Centre::News()>& exchange) {
  const trace::Span span("sync");
  const Stopwatch clock;
  Centre::News news = exchange();
  model_.device().copy_now(view_of(centre_->pulled()), weights());
  if (!news.results.empty()) pulled_step_ = news.results.back().step;
  parameters_of(model_).waited += clock.elapsed();
  return news;
}

GradientScales AsynchronousStrategy::begin_step(const BatchCounts& own, const BatchCounts& global) {
  if (!pulled_step_) throw InputError("asynchronous training needs a Trainer");
  if (own.samples != global.samples)
    throw InputError("an asynchronous rank takes whole batches; make its Sampler for rank 0 of 1");
  return GradientScales::of_mean(own);
}

BufferView AsynchronousStrategy::finish_clipping() {
  local_update_.clip();
  return local_update_.norm();
}

void AsynchronousStrategy::update(std::int64_t /*step*/, double learning_rate) {
  local_update_.apply(++own_steps, learning_rate);
  centre_->count_step();
}

std::vector<StateArena> AsynchronousStrategy::state() const {
  std::vector<StateArena> arenas{{"", model_.weights()}};
  local_update_.list_state(StateArena::Scope::kPerRank, arenas);
  return arenas;
}

std::optional<WholeStep> AsynchronousStrategy::last_whole_step(std::int64_t steps) const {
  if (!pulled_step_) return WholeStep{steps};
  const std::span<const float> pulled = centre_->pulled();
  const auto read = [pulled](Range range, std::span<float> values) {
    std::ranges::copy(pulled.subspan(range.begin, range.size()), values.begin());
  };
  return WholeStep{*pulled_step_, {{"", std::ssize(pulled), read}}};
}

}  // namespace halay

#include "core/parallel/periodic_sync.h"

#include <array>

#include "core/base/trace.h"

// All of its arithmetic is SGD's update, with other tensors in its slots.
namespace halay {

using Method = SyncOptions::Method;

PeriodicSync::PeriodicSync(Model& model, Communicator& group, const SyncOptions& options,
                           Compression compression)
    : model_(model),
      group_(group),
      options_(options),
      compression_(compression),
      anchor_(model.device().allocate(model.layout().elements(), DataType::kFloat32)),
      trained_{{0, model.layout().trained_elements()}},
      statistics_{{trained_.range.end, model.layout().elements()}} {
  Device& device = model.device();
  for (Section* section : {&trained_, &statistics_}) {
    if (const Shape shape{section->range.size()}; shape[0] > 0)
      section->subtract = device.compile(ops::SgdUpdate{{0, shape}, {1, shape}});
  }
  if (options.method == Method::kMomentum) {
    const Shape shape{trained_.range.size()};
    velocity_ = device.allocate(shape[0], DataType::kFloat32);
    coast_ = device.compile(ops::SgdUpdate{{0, shape}, {1, shape}, {2, shape}, options.momentum});
  }
  // With an exchange in every step, the mean of such gradients is that of the global batch. Over
  // several steps, they would multiply a large share's rate.
  options_.scales_gradients = options.scales_gradients || options.every == 1;
}

bool PeriodicSync::prepare_step(std::int64_t own_samples, std::int64_t global_samples) {
  const bool by_ranks = options_.scales_gradients || own_samples == 0;
  model_.scale_gradients(by_ranks ? static_cast<float>(group_.size())
                                  : static_cast<float>(global_samples) /
                                        static_cast<float>(own_samples));
  return options_.scales_gradients || own_samples > 0;
}

void PeriodicSync::weigh(BufferView values) const {
  if (options_.scales_gradients || options_.weight == 1) return;
  for (const Section* section : {&trained_, &statistics_})
    subtract(*section, values, 1 - options_.weight, values);
}

void PeriodicSync::begin() { model_.device().copy(model_.weights(), anchor(), Queue::kCompute); }

void PeriodicSync::subtract(const Section& section, BufferView target, double factor,
                            BufferView term) {
  if (!section.subtract) return;
  const std::array slots{target.slice(section.range).data, term.slice(section.range).data};
  section.subtract({.slots = slots, .learning_rate = factor});
}

void PeriodicSync::after(std::int64_t step) {
  if (step % options_.every != 0) return;
  const trace::Span span("sync");
  Device& device = model_.device();
  const BufferView weights = model_.weights();
  const BufferView way_back = model_.gradients();
  device.copy(anchor(), way_back, Queue::kCompute);
  subtract(trained_, way_back, 1, weights);
  subtract(statistics_, way_back, 1, weights);
  const bool elastic = options_.method == Method::kElastic;
  if (elastic) subtract(trained_, weights, -options_.rate / group_.size(), way_back);

  weigh(way_back);
  group_.run({.kind = Collective::Kind::kAllreduce,
              .buffer = way_back.slice(trained_.range),
              .op = ReduceOp::kAverage,
              .compression = compression_});
  if (statistics_.subtract) group_.allreduce(way_back.slice(statistics_.range));
  move_trained();
  subtract(statistics_, anchor(), 1.0 / group_.size(), way_back);

  const Range adopted{elastic ? statistics_.range.begin : 0, weights.elements};
  device.copy(anchor().slice(adopted), weights.slice(adopted), Queue::kCompute);
}

void PeriodicSync::move_trained() {
  const double rate = options_.method == Method::kAverage ? 1 : options_.rate;
  subtract(trained_, anchor(), rate, model_.gradients());
  if (!coast_) return;
  const std::array slots{anchor().data, model_.gradients().data, velocity_.view().data};
  coast_({.slots = slots, .learning_rate = rate * options_.momentum});
}

void PeriodicSync::with_mean(std::int64_t step, const std::function<void()>& task) {
  Device& device = model_.device();
  const bool agree = step % options_.every == 0 && options_.method != Method::kElastic;
  device.copy(model_.weights(), model_.gradients(), Queue::kCompute);
  if (!agree) {
    weigh(model_.weights());
    group_.allreduce(model_.weights(), ReduceOp::kAverage);
  }
  const auto put_back = [&] {
    showing_mean_ = false;
    device.copy(model_.gradients(), model_.weights(), Queue::kCompute);
  };
  showing_mean_ = true;
  try {
    task();
  } catch (...) {
    put_back();
    throw;
  }
  put_back();
}

std::map<std::string, BufferView> PeriodicSync::common_state() const {
  std::map<std::string, BufferView> state{{"anchor", anchor()}};
  if (coast_) state["outer_momentum"] = velocity_.view();
  return state;
}

}  // namespace halay

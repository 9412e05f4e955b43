#include "core/graph/model.h"

#include <algorithm>

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {
namespace {

Graph completed(Graph graph) {
  graph.check_complete();
  return graph;
}

}  // namespace

Model::Model(Graph graph, Device& device, const ModelOptions& options)
    : graph_(completed(std::move(graph))),
      layout_(graph_),
      device_(device),
      options_(options),
      weights_(device.allocate(layout_.elements(), DataType::kFloat32)),
      gradients_(device.allocate(layout_.elements(), DataType::kFloat32)),
      totals_(device.allocate(kTotals, DataType::kFloat64)),
      activations_(device) {
  if (options.passes < 1) throw InputError("a batch takes at least one pass");
  load_state(layout_.initial_values(options.seed));
}

void Model::prepare_training(std::int64_t samples) {
  const std::int64_t passes = std::min(options_.passes, samples);
  for (std::int64_t pass = 0; pass < passes; ++pass) {
    program_for(training_pass(share_of(samples, passes, pass)));
  }
}

void Model::prepare_evaluation(std::int64_t samples) {
  if (samples > 0) program_for({.rows = samples});
}

void Model::forward_backward(const Batch& batch) {
  check(batch);
  if (listener_ != nullptr) listener_->on_start(batch.global_samples);
  device_.zero(totals());
  const std::int64_t passes = std::min(options_.passes, batch.samples());
  for (std::int64_t pass = 0; pass < passes; ++pass) {
    const Range rows = share_of(batch.samples(), passes, pass);
    run(program_for(training_pass(rows)), batch, rows, totals(),
        pass + 1 == passes ? listener_ : nullptr);
  }
  if (passes == 0) {
    // A rank with no samples still joins the sum.
    device_.zero(gradients());
    if (listener_ != nullptr) listener_->on_gradients_ready(layout_.elements());
  }
}

void Model::evaluate(const Batch& batch, BufferView totals) {
  check(batch);
  if (batch.samples() == 0) return;
  run(program_for({.rows = batch.samples()}), batch, {0, batch.samples()}, totals, nullptr);
}

NamedTensors Model::state() const { return layout_.read(device_, weights()); }

void Model::load_state(const NamedTensors& tensors) {
  const std::vector<Parameter>& parameters = layout_.parameters();
  for (const auto& entry : tensors) {
    const auto named = [&](const Parameter& parameter) { return parameter.name == entry.first; };
    if (std::none_of(parameters.begin(), parameters.end(), named)) {
      throw InputError(fmt::format("tensor {} has no place in {}", entry.first, graph_.name()));
    }
  }
  layout_.write(device_, weights(), tensors);
}

void Model::set_listener(BackwardListener* listener) {
  if (listener != nullptr && listener_ != nullptr) {
    throw InputError(fmt::format("model {} already has an optimizer", graph_.name()));
  }
  listener_ = listener;
}

void Model::check(const Batch& batch) const {
  if (batch.sample_shape != graph_.sample_shape()) {
    throw InputError(fmt::format("model {} takes samples of {}, but the data has {}", graph_.name(),
                                 shape_text(graph_.sample_shape()),
                                 shape_text(batch.sample_shape)));
  }
  if (batch.classes > graph_.classes()) {
    throw InputError(fmt::format("model {} has {} outputs, but the data has {} classes",
                                 graph_.name(), graph_.classes(), batch.classes));
  }
  if (batch.inputs.memory != device_.memory()) {
    throw InputError("the batch and the model are on different devices");
  }
}

PassSpec Model::training_pass(Range rows) const {
  return {.rows = rows.size(),
          .backward = true,
          .dropout = options_.dropout,
          .write = rows.begin == 0 ? ops::Write::kReplace : ops::Write::kAdd};
}

Program& Model::program_for(const PassSpec& pass) {
  if (const auto found = programs_.find(pass); found != programs_.end()) return found->second;
  Program program(make_plan(graph_, layout_, pass), device_);
  activations_.reserve(program.activation_bytes());
  return programs_.emplace(pass, std::move(program)).first->second;
}

void Model::run(Program& program, const Batch& batch, Range rows, BufferView totals,
                BackwardListener* listener) {
  const std::int64_t width = element_count(batch.sample_shape);
  const Program::Bases bases{batch.inputs.slice({rows.begin * width, rows.end * width}).data,
                             batch.labels.slice(rows).data,
                             weights().data,
                             gradients().data,
                             totals.data,
                             activations_.at()};
  program.run(bases,
              {.seed = options_.seed,
               .step = batch.step,
               .first_sample = batch.first_sample + rows.begin,
               .loss_scale = 1 / static_cast<float>(batch.global_samples)},
              listener);
}

}  // namespace halay

#include "halay/graph/model.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/tensor_checks.h"
#include "core/base/text.h"
#include "core/device/workspace.h"
#include "core/graph/program.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

Graph completed(Graph graph) {
  graph.check_complete();
  return graph;
}

}  // namespace

struct Model::Compiled {
  explicit Compiled(Device& device) : activations(device), spare_inputs(device) {}

  /// Shared by all programs, and as large as the largest needs.
  Workspace activations;
  Workspace spare_inputs;
  std::map<PassSpec, Program> programs;
};

Model::Model(Graph graph, Device& device, const ModelOptions& options)
    : graph_(completed(std::move(graph))),
      layout_(options.split != nullptr
                  ? ParameterLayout(graph_, options.split->parts(), options.split->part())
                  : ParameterLayout(graph_)),
      device_(device),
      options_(options),
      weights_(device.allocate(layout_.elements(), DataType::kFloat32)),
      gradients_(device.allocate(layout_.elements(), DataType::kFloat32)),
      totals_(device.allocate(kTotals, DataType::kFloat64)),
      compiled_(std::make_unique<Compiled>(device)) {
  if (options.passes < 1) throw InputError("a batch takes at least one pass");
  layout_.write(device_, weights(), layout_.initial_values(options.seed));
}

Model::~Model() = default;

Program& Model::training_program(Range rows) {
  return program_for({.rows = std::max<std::int64_t>(rows.size(), 1),
                      .goal = PassSpec::Goal::kGradients,
                      .dropout = options_.dropout,
                      .sync_batch_norm = options_.sync_batch_norm,
                      .write = rows.begin == 0 ? ops::Write::kReplace : ops::Write::kAdd});
}

void Model::prepare_training(std::int64_t samples) {
  const std::int64_t passes = std::min(options_.passes, samples + 1);
  for (std::int64_t pass = 0; pass < passes; ++pass)
    training_program(share_of(samples, passes, pass));
}

void Model::prepare_evaluation(std::int64_t samples) {
  if (samples > 0) program_for({.rows = samples});
}

void Model::forward_backward(const Batch& batch) {
  check(batch);
  if (listener_ != nullptr) listener_->on_start(batch.samples(), batch.global_samples);
  device_.zero(totals());
  if (batch.samples() == 0) device_.zero(gradients());
  // Every rank makes the same passes, some perhaps empty, so all meet in the same collectives.
  const std::int64_t passes = batch.passes.empty() ? std::min(options_.passes, batch.global_samples)
                                                   : std::ssize(batch.passes);
  for (std::int64_t index = 0; index < passes; ++index) {
    const Range even = share_of(batch.samples(), passes, index);
    const PassShare pass = batch.passes.empty() ? PassShare{even, batch.first_sample + even.begin}
                                                : batch.passes[index];
    run(training_program(pass.rows), batch, pass, totals(), listener_, index + 1 == passes);
  }
  ++batches_tracked_;
}

BufferView Model::evaluate(const Batch& batch, BufferView totals) {
  check(batch);
  if (batch.samples() == 0) return {};
  Program& program = program_for({.rows = batch.samples()});
  run(program, batch, {{0, batch.samples()}, batch.first_sample}, totals);
  return program.output();
}

std::vector<float> Model::outputs(const Batch& batch) {
  check(batch);
  Program& program = program_for({.rows = batch.samples(), .goal = PassSpec::Goal::kOutputs});
  run(program, batch, {{0, batch.samples()}, batch.first_sample}, totals());
  std::vector<float> values(program.output().elements);
  device_.copy_now(program.output(), view_of(values));
  return values;
}

std::vector<float> Model::outputs(std::span<const float> samples) {
  std::vector<float> values(samples.begin(), samples.end());
  const std::int64_t width = element_count(graph_.sample_shape());
  if (values.empty() || values.size() % width != 0) {
    throw InputError(fmt::format("{} values are no whole samples of {}", values.size(),
                                 shape_text(graph_.sample_shape())));
  }
  const BufferView inputs = spare_inputs(std::ssize(values));
  device_.copy_now(view_of(values), inputs);
  return outputs(
      Batch{.inputs = inputs,
            .labels = inputs.slice({0, inputs.elements / width}),
            .sample_shape = graph_.sample_shape(),
            .classes = graph_.objective() == Objective::kNumber ? 0 : graph_.output_count(),
            .global_samples = 1});
}

BufferView Model::spare_inputs(std::int64_t elements) {
  compiled_->spare_inputs.reserve(elements * bytes_per_element(DataType::kFloat32));
  return {compiled_->spare_inputs.at(), elements, DataType::kFloat32, device_.memory()};
}

NamedTensors Model::extra_state() const {
  NamedTensors tensors;
  for (const Parameter& parameter : layout_.parameters()) {
    const std::string layer = graph_.nodes()[parameter.node].name + '.';
    if (parameter.spec.statistic) {
      tensors[layer + "num_batches_tracked"] = {{}, {static_cast<float>(batches_tracked_)}, true};
    }
    if (!parameter.spec.second_term.empty()) {
      tensors[layer + parameter.spec.second_term] = {parameter.spec.shape,
                                                     std::vector<float>(parameter.range.size())};
    }
  }
  return tensors;
}

NamedTensors Model::state() const {
  NamedTensors tensors = layout_.read(device_, weights());
  tensors.merge(extra_state());
  return tensors;
}

void Model::load_state(NamedTensors tensors) {
  std::set<std::string> known;
  for (const Parameter& parameter : layout_.parameters()) {
    known.insert(parameter.name);
    if (parameter.spec.second_term.empty()) continue;
    const std::string name = graph_.nodes()[parameter.node].name + '.' + parameter.spec.second_term;
    const Tensor& term = find_fitting(tensors, name, parameter.spec.shape);
    find_fitting(tensors, parameter.name, parameter.spec.shape);
    std::vector<float>& sum = tensors[parameter.name].values;
    std::transform(sum.begin(), sum.end(), term.values.begin(), sum.begin(), std::plus());
  }
  const NamedTensors extras = extra_state();
  float batches = 0;
  for (const auto& [name, tensor] : tensors) {
    if (known.contains(name)) continue;
    if (!extras.contains(name))
      throw InputError(fmt::format("tensor {} has no place in {}", name, graph_.name()));
    if (extras.at(name).integer && tensor.values.size() == 1) batches = tensor.values[0];
  }
  layout_.write(device_, weights(), tensors);
  batches_tracked_ = batches > 0 && batches < 1e18F ? static_cast<std::int64_t>(batches) : 0;
}

void Model::require_no_listener() const {
  if (listener_ != nullptr)
    throw InputError(fmt::format("model {} already has an optimizer", graph_.name()));
}

void Model::move_gradients(Buffer arena) {
  require_no_listener();
  gradients_ = std::move(arena);
}

void Model::set_listener(BackwardListener* listener) {
  if (listener != nullptr) require_no_listener();
  listener_ = listener;
}

void Model::check(const Batch& batch) const {
  if (batch.sample_shape != graph_.sample_shape()) {
    throw InputError(fmt::format("model {} takes samples of {}, but the data has {}", graph_.name(),
                                 shape_text(graph_.sample_shape()),
                                 shape_text(batch.sample_shape)));
  }
  if ((batch.classes == 0) != (graph_.objective() == Objective::kNumber)) {
    throw InputError(fmt::format(
        "model {} and the data differ in whether labels are classes or numbers", graph_.name()));
  }
  if (batch.classes > graph_.output_count()) {
    throw InputError(fmt::format("model {} has {} outputs, but the data has {} classes",
                                 graph_.name(), graph_.output_count(), batch.classes));
  }
  if (batch.inputs.memory != device_.memory()) {
    throw InputError("the batch and the model are on different devices");
  }
}

Program& Model::program_for(const PassSpec& pass) {
  auto& programs = compiled_->programs;
  if (const auto found = programs.find(pass); found != programs.end()) return found->second;
  Program program(make_plan(graph_, layout_, pass), device_,
                  options_.split != nullptr ? &options_.split->holders() : nullptr);
  compiled_->activations.reserve(program.activation_bytes());
  return programs.emplace(pass, std::move(program)).first->second;
}

void Model::run(Program& program, const Batch& batch, const PassShare& pass, BufferView totals,
                BackwardListener* listener, bool last) {
  const Range rows = pass.rows;
  const std::int64_t width = element_count(batch.sample_shape);
  BufferView inputs = batch.inputs.slice({rows.begin * width, rows.end * width});
  if (inputs.memory == Memory::kDevice && rows.begin * width % 4 != 0) {
    // cuDNN's algorithms were chosen for tensors that start at a multiple of 16 bytes.
    const BufferView aligned = spare_inputs(inputs.elements);
    device_.copy(std::exchange(inputs, aligned), aligned, Queue::kCompute);
  }
  const Program::Bases bases{inputs.data,    batch.labels.slice(rows).data,
                             weights().data, gradients().data,
                             totals.data,    compiled_->activations.at()};
  const Frame frame{.seed = options_.seed,
                    .step = batch.step,
                    .first_sample = pass.first_sample,
                    .loss_scale = gradient_scale_ / static_cast<float>(batch.global_samples)};
  program.run(bases, rows.empty() ? std::nullopt : std::optional(frame), listener, last);
}

}  // namespace halay

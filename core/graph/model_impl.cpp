#include "core/graph/model_impl.h"

#include <algorithm>
#include <bit>

#include "core/base/text.h"
#include "core/graph/step_graphs.h"

namespace halay {
namespace {

Graph completed(Graph graph) {
  graph.check_complete();
  return graph;
}

/// Returns some rows of a batch of `samples`.
BufferView rows_of(BufferView all, std::int64_t samples, Range rows) {
  const std::int64_t width = all.elements / std::max<std::int64_t>(samples, 1);
  return all.slice({rows.begin * width, rows.end * width});
}

}  // namespace

Model::Impl::Impl(Graph graph, Device& device, const ModelOptions& options)
    : graph_(completed(std::move(graph))),
      loss_(graph_.loss_spec()),
      layout_(options.split != nullptr
                  ? ParameterLayout(graph_, options.split->parts(), options.split->part())
                  : ParameterLayout(graph_)),
      device_(device),
      options_(options),
      totals_(
          device.allocate(kTotals * std::max<std::int64_t>(options.slices, 1), DataType::kFloat64)),
      activations_(device),
      parameters_(layout_, device, options) {
  if (options.passes < 1) throw InputError("a batch takes at least one pass");
  if (options.split != nullptr && (options.slices > 0 || options.shard_among != nullptr))
    throw InputError("a split model can be neither sharded nor trained in slices");
  layout_.write_unchecked(device_, parameters_.weights(), layout_.initial_values(options.seed));
}

void Model::Impl::prepare_training(std::int64_t samples) {
  const std::int64_t passes = options_.slices > 0 ? 1 : std::min(options_.passes, samples + 1);
  for (std::int64_t pass = 0; pass < passes; ++pass)
    training_program(share_of(samples, passes, pass), declared_types(graph_, loss_));
}

void Model::Impl::prepare_evaluation(std::int64_t samples) {
  if (samples > 0) program_for({.rows = samples, .types = declared_types(graph_, loss_)});
}

std::vector<PassShare> Model::Impl::passes_of(const Batch& batch) const {
  const auto fits = [&](const PassShare& pass) {
    return options_.slices > 0 ? pass.slice >= 0 && pass.slice < options_.slices : pass.slice < 0;
  };
  if (!std::all_of(batch.passes.begin(), batch.passes.end(), fits) ||
      (options_.slices > 0 && batch.passes.empty()))
    throw InputError("ModelOptions::slices and SamplerOptions::slices must be equal");
  if (!batch.passes.empty()) return batch.passes;
  // Every rank makes the same passes, some perhaps empty, so that all meet in the same collectives.
  std::vector<PassShare> passes(std::min(options_.passes, batch.global_samples));
  for (std::int64_t index = 0; index < std::ssize(passes); ++index) {
    const Range rows = share_of(batch.samples(), std::ssize(passes), index);
    passes[index] = {rows, batch.first_sample + rows.begin};
  }
  return passes;
}

void Model::Impl::forward_backward(const Batch& batch) {
  const BatchBinding binding = bind(batch, &loss_);
  const std::vector<PassShare> passes = passes_of(batch);
  if (options_.slices > 0 && listener_ == nullptr)
    throw InputError("a batch in slices needs a DistributedOptimizer to sum them");
  const GradientScales scales = begin_step(batch);
  const BufferView gradients = parameters_.gradients().values;
  device_.zero(totals());
  if (parameters_.is_sharded() || (batch.samples() == 0 && !sums_every_pass()))
    device_.zero(gradients);

  for (const PassShare& pass : passes) {
    if (listener_ != nullptr) listener_->on_pass_start(&pass == &passes.back());
    if (pass.rows.empty() && options_.slices > 0 && !parameters_.is_sharded()) {
      listener_->on_gradient_arena_needed();
      device_.zero(gradients);
    }
    Frame frame = frame_for(batch);
    frame.first_sample = pass.first_sample;
    frame.loss_scale = scales.loss_scale;
    frame.sample_scale = scales.sample_scale;
    Program& program = training_program(pass.rows, binding.types);
    const std::int64_t first_total = kTotals * std::max<std::int64_t>(pass.slice, 0);
    const Program::Bases bases = bases_for(pass_binding(binding, batch.samples(), pass.rows),
                                           totals().slice({first_total, first_total + kTotals}));
    run_as_graphs(device_, [&] {
      program.run(bases, pass.rows.empty() ? std::nullopt : std::optional(frame), listener_);
    });
  }
  ++batches_tracked;
}

GradientScales Model::Impl::begin_step(const Batch& batch) {
  const BatchCounts own = count_batch(loss_, batch);
  const std::int64_t targets = batch.global_samples * element_count(loss_.terms);
  BatchCounts global{batch.global_samples, targets, static_cast<double>(targets)};
  if (batch.find(TensorSpec::kWeight) != nullptr) {
    if (listener_ == nullptr && own.samples < batch.global_samples)
      throw InputError("a batch with weights needs a DistributedOptimizer to sum them over ranks");
    global = listener_ != nullptr ? listener_->sum_counts(own) : own;
  }
  return listener_ != nullptr ? listener_->on_start(own, global) : GradientScales::of_mean(global);
}

BufferView Model::Impl::infer(const Batch& batch, PassSpec::Goal goal, BufferView totals) {
  const BatchBinding binding = bind(batch, goal == PassSpec::Goal::kScore ? &loss_ : nullptr);
  const std::int64_t rows = batch.samples();
  // The other ranks need a sharded model's weights even if this rank has no samples.
  if (rows == 0 && !parameters_.is_sharded()) return {};
  Program& program =
      program_for({.rows = std::max<std::int64_t>(rows, 1), .goal = goal, .types = binding.types});
  program.run(bases_for(binding, totals), rows > 0 ? std::optional(frame_for(batch)) : std::nullopt,
              nullptr);
  return rows > 0 ? program.output() : BufferView();
}

BufferView Model::Impl::evaluate(const Batch& batch, BufferView totals) {
  return infer(batch, PassSpec::Goal::kScore, totals);
}

void Model::Impl::join_evaluation() {
  const BatchBinding none{
      .values = std::vector<BufferView>(graph_.inputs().size() + loss_.targets.size()),
      .types = declared_types(graph_, loss_)};
  Program& program = program_for({.rows = 1, .types = none.types});
  program.run(bases_for(none, totals()), std::nullopt, nullptr);
}

std::vector<float> Model::Impl::outputs(const Batch& batch) {
  const BufferView output = infer(batch, PassSpec::Goal::kOutputs, totals());
  std::vector<float> values(output.elements);
  if (!values.empty()) device_.copy_now(output, view_of(values));
  return values;
}

std::vector<float> Model::Impl::outputs(std::span<const float> samples) {
  std::vector<float> values(samples.begin(), samples.end());
  const TensorSpec input{graph_.inputs()[0].name, graph_.sample_shape()};
  if (values.empty() || values.size() % element_count(input.shape) != 0) {
    throw InputError(fmt::format("{} values are no whole samples of {}", values.size(),
                                 shape_text(input.shape)));
  }
  const BufferView on_device = spare_input(0, view_of(values));
  device_.copy_now(view_of(values), on_device);
  return outputs(Batch{.tensors = {{input, on_device}}});
}

Score Model::Impl::score_of(std::span<const double> totals, const BatchCounts& counts) const {
  // A language model reads one token for each term, unless it predicts only a window's next word.
  const bool reads_tokens = loss_.traits.has_perplexity && !loss_.terms.empty();
  std::array<double, kTotals> sums{};
  for (std::size_t index = 0; index < totals.size(); ++index)
    sums[index % kTotals] += totals[index];
  return {.loss_sum = sums[0] * options_.loss_unit,
          .correct = static_cast<std::int64_t>(sums[1]),
          .samples = counts.samples,
          .targets = counts.targets,
          .weight = counts.weight,
          .traits = loss_.traits,
          .tokens = reads_tokens ? counts.samples * element_count(loss_.terms) : 0};
}

void Model::Impl::require_no_listener() const {
  if (listener_ != nullptr)
    throw InputError(fmt::format("model {} already has an optimizer", graph_.name()));
}

void Model::Impl::set_listener(BackwardListener* listener) {
  if (listener != nullptr) require_no_listener();
  listener_ = listener;
}

BatchBinding Model::Impl::bind(const Batch& batch, const LossSpec* loss) const {
  BatchBinding binding = bind_batch(graph_, loss, batch);
  if (binding.values[0].memory != device_.memory())
    throw InputError("the batch and the model are on different devices");
  return binding;
}

Program& Model::Impl::training_program(Range rows, const BatchTypes& types) {
  PassSpec pass = training_pass(options_, rows.size(), rows.begin > 0 && !sums_every_pass());
  pass.types = types;
  return program_for(pass);
}

Program& Model::Impl::program_for(const PassSpec& pass) {
  if (const auto found = programs_.find(pass); found != programs_.end()) return found->second;
  return programs_.emplace(pass, compile(pass, activations_)).first->second;
}

Program Model::Impl::compile(PassSpec pass, Workspace& activations) {
  pass.bfloat16 = bfloat16_use(options_, device_.memory());
  pass.sharded = parameters_.is_sharded();
  Program program(make_plan(graph_, layout_, pass), device_, parameters_, options_);
  activations.reserve(program.activation_bytes());
  return program;
}

BatchBinding Model::Impl::pass_binding(BatchBinding binding, std::int64_t samples, Range rows) {
  for (std::size_t tensor = 0; tensor < binding.values.size(); ++tensor) {
    BufferView& values = binding.values[tensor];
    values = rows_of(values, samples, rows);
    if (values.memory == Memory::kHost) continue;
    // A CUDA graph needs the same addresses in every pass, and cuDNN needs aligned ones.
    const BufferView fixed = spare_input(tensor, values);
    device_.copy(std::exchange(values, fixed), fixed, Queue::kCompute);
  }
  return binding;
}

Program::Bases Model::Impl::bases_for(const BatchBinding& binding, BufferView totals) const {
  Program::Bases bases{parameters_.weights_in_flight().values.data,
                       parameters_.gradients().values.data, totals.data, activations_.at(),
                       nullptr};
  for (const BufferView& values : binding.values) bases.push_back(values.data);
  return bases;
}

BufferView Model::Impl::spare_input(std::size_t input, BufferView like) {
  while (spare_inputs_.size() <= input) spare_inputs_.emplace_back(device_);
  spare_inputs_[input].reserve(like.bytes());
  return {spare_inputs_[input].at(), like.elements, like.type, device_.memory()};
}

Bfloat16Use bfloat16_use(const ModelOptions& options, Memory memory) {
  if (!options.bf16) return Bfloat16Use::kNone;
  return memory == Memory::kDevice ? Bfloat16Use::kProductsAndStorage : Bfloat16Use::kProducts;
}

PassSpec training_pass(const ModelOptions& options, std::int64_t rows, bool adds) {
  return {.rows = std::max<std::int64_t>(rows, 1),
          .goal = PassSpec::Goal::kGradients,
          .dropout = options.dropout,
          .sync_batch_norm = options.sync_batch_norm && options.slices == 0,
          .write = adds ? ops::Write::kAdd : ops::Write::kReplace,
          .recompute = options.recompute};
}

std::int64_t evaluation_batch(const Graph& graph) {
  constexpr std::int64_t kActivationElements = 4 << 20;
  std::int64_t widest = 1;
  // A language model's logits are held in blocks, whatever the batch is.
  const std::size_t held = graph.nodes().size() - (logit_block(graph, 1) > 0 ? 1 : 0);
  for (const Graph::Node& node : std::span(graph.nodes()).first(held))
    widest = std::max(widest, element_count(node.spec.output));
  const auto fitting = std::clamp<std::uint64_t>(kActivationElements / widest, 1, 256);
  return static_cast<std::int64_t>(std::bit_floor(fitting));
}

}  // namespace halay

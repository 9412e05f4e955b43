#include "halay/infer/decoder.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/base/text.h"
#include "core/graph/model_impl.h"

namespace halay {
namespace {

/// A prompt is read in passes of at most this many tokens, which bounds the activations.
constexpr std::int64_t kMostSteps = 256;

void require_decoding(const Graph& graph, std::int64_t capacity) {
  if (graph.inputs().size() != 1 || graph.sample_shape().size() != 1 ||
      graph.output_shape().size() != 2) {
    throw InputError(
        fmt::format("model {} does not map one sequence of ids to logits for each", graph.name()));
  }
  if (capacity < 1) throw InputError("a decoder needs room for at least one token");
  std::vector<Shape> shapes{{capacity}};
  for (const Graph::Node& node : std::span(graph.nodes()).subspan(1)) {
    if (!node.spec.decodes)
      throw LayerError(graph.name(), node.name,
                       "cannot take a sequence step by step, as generating needs");
    std::vector<Shape> inputs;
    inputs.reserve(node.inputs.size());
    for (const Graph::Value input : node.inputs) inputs.push_back(shapes[input.node]);
    try {
      shapes.push_back(node.layer->describe(inputs).output);
    } catch (const InputError& error) {
      throw LayerError(graph.name(), node.name, error.what());
    }
  }
}

}  // namespace

class Decoder::Impl {
 public:
  Impl(Model& model, std::int64_t most_tokens)
      : capacity(most_tokens), model_(model), device_(model.device()), activations_(device_) {
    require_decoding(model.graph(), capacity);
    ids_ = device_.allocate(kMostSteps, DataType::kInt32);
    cache_ = device_.allocate(program_for(1).cache_bytes(), DataType::kUint8);
  }

  std::vector<float> append(std::span<const std::int32_t> given) {
    if (given.empty() || size + std::ssize(given) > capacity) {
      throw InputError(fmt::format("cannot append {} to a sequence of {}, which has room for {}",
                                   counted(std::ssize(given), "token"), size, capacity));
    }
    std::vector<std::int32_t> ids(given.begin(), given.end());
    BufferView output;
    for (BufferView rest = view_of(ids); rest.elements > 0;) {
      // Passes of a power of two need only a few programs.
      const auto steps = static_cast<std::int64_t>(
          std::bit_floor<std::uint64_t>(std::min(rest.elements, kMostSteps)));
      Program& program = program_for(steps);
      device_.copy_now(rest.slice({0, steps}), ids_.view().slice({0, steps}));
      program.run({model_.weights().data, nullptr, nullptr, activations_.at(), cache_.view().data,
                   ids_.view().data},
                  Frame{.position = size}, nullptr);
      output = program.output();
      size += steps;
      rest = rest.slice({steps, rest.elements});
    }
    std::vector<float> logits(model_.graph().output_count());
    device_.copy_now(output.slice({output.elements - std::ssize(logits), output.elements}),
                     view_of(logits));
    return logits;
  }

  const std::int64_t capacity;
  std::int64_t size = 0;

 private:
  Program& program_for(std::int64_t steps) {
    if (const auto found = programs_.find(steps); found != programs_.end()) return found->second;
    const PassSpec pass{.rows = 1,
                        .goal = PassSpec::Goal::kOutputs,
                        .types = {{DataType::kInt32}},
                        .steps = steps,
                        .cache_steps = capacity};
    return programs_.emplace(steps, model_.impl().compile(pass, activations_)).first->second;
  }

  Model& model_;
  Device& device_;
  Workspace activations_;
  Buffer ids_;
  Buffer cache_;
  std::map<std::int64_t, Program> programs_;
};

Decoder::Decoder(Model& model, std::int64_t capacity)
    : impl_(std::make_unique<Impl>(model, capacity)) {}
Decoder::~Decoder() = default;

std::vector<float> Decoder::append(std::span<const std::int32_t> ids) { return impl_->append(ids); }
void Decoder::clear() { impl_->size = 0; }
std::int64_t Decoder::size() const { return impl_->size; }
std::int64_t Decoder::capacity() const { return impl_->capacity; }

}  // namespace halay

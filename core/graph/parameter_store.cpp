#include "core/graph/parameter_store.h"

#include <array>

#include "core/base/trace.h"
#include "core/graph/buckets.h"

namespace halay {
namespace {

/// Returns `part` of the arena, within the `values` of a block.
BufferView part_of(BufferView values, Range block, Range part) {
  return values.slice({part.begin - block.begin, part.end - block.begin});
}

/// The kernel adds slot 1 to slot 0.
Kernel compile_addition(Device& device, const Shape& shape) {
  ops::Add op;
  op.left = op.sum = {0, shape};
  op.right = {1, shape};
  return device.compile(op);
}

}  // namespace

ParameterStore::ParameterStore(const ParameterLayout& layout, Device& device,
                               const ModelOptions& options)
    : layout_(layout),
      device_(device),
      group_(options.shard_among),
      order_(options.slices > 0 ? Order::kByRank : Order::kAny) {
  if (group_ != nullptr && group_->size() > 1)
    shards_.emplace(parameter_blocks(layout, group_->size()), *group_, order_);
  const auto arena_of = [&](std::int64_t elements) {
    return device.allocate(shards_ ? shards_->owned_before(elements) : elements,
                           DataType::kFloat32);
  };
  weights_ = arena_of(layout.elements());
  gradients_ = arena_of(layout.gradient_elements());
}

ParameterStore::~ParameterStore() {
  // The memory of a pass that has failed is about to be freed, and the group may still write to it.
  if (!gathers_.empty() || !reductions_.empty()) group_->abandon();
}

void ParameterStore::wait_for(const Work& work) {
  const trace::Span span("wait");
  const Stopwatch clock;
  work.wait();
  waited += clock.elapsed();
}

void ParameterStore::await_weights(std::int64_t first) {
  while (!arriving_.empty() && arriving_.front().first.end > first) {
    const Work work = arriving_.front().second;
    arriving_.pop_front();
    wait_for(work);
  }
}

void ParameterStore::finish_oldest(std::deque<std::vector<Work>>& started) {
  for (const Work& work : started.front()) wait_for(work);
  started.pop_front();
}

void ParameterStore::start_gather(Range block, BufferView weights) {
  std::vector<Work>& works = gathers_.emplace_back();
  for (Shards::Section& section : shards_->sections(block)) {
    if (!section.own.empty()) {
      device_.copy(weights_in_flight().slice(section.own), part_of(weights, block, section.own),
                   Queue::kCompute);
    }
    works.push_back(group_->start({.kind = Collective::Kind::kAllgather,
                                   .buffer = part_of(weights, block, section.range),
                                   .sizes = std::move(section.sizes)}));
  }
}

void ParameterStore::finish_gather() { finish_oldest(gathers_); }

void ParameterStore::start_reduce(Range block, BufferView gradients) {
  const bool is_trained = block.end <= layout_.trained_elements();
  std::vector<Work>& works = reductions_.emplace_back();
  for (Shards::Section& section : shards_->sections(block)) {
    works.push_back(group_->start(
        {.kind = Collective::Kind::kReduceScatter,
         .buffer = part_of(gradients, block, section.range),
         .sizes = std::move(section.sizes),
         .result = order_ == Order::kByRank ? this->gradients().slice(section.own) : BufferView(),
         .compression = is_trained ? compression : Compression::kNone,
         .order = order_}));
  }
}

void ParameterStore::finish_reduce(Range block, BufferView gradients) {
  finish_oldest(reductions_);
  if (order_ == Order::kByRank) return;
  for (const Range own : shards_->owned(block)) {
    Kernel& add = additions_[own.size()];
    if (!add) add = compile_addition(device_, {own.size()});
    const std::array slots{this->gradients().slice(own).data, part_of(gradients, block, own).data};
    add({.slots = slots});
  }
}

}  // namespace halay

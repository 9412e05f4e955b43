#pragma once

#include <deque>
#include <map>
#include <optional>

#include "core/graph/parameters.h"
#include "halay/graph/model.h"

namespace halay {

/// Holds a model's weights and gradients, or this rank's shards of them, and runs the collectives
/// that bring weights to a pass.
class ParameterStore {
 public:
  ParameterStore(const ParameterLayout& layout, Device& device, const ModelOptions& options);
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;
  ~ParameterStore();

  bool is_sharded() const { return shards_.has_value(); }
  /// Waits until all weights have arrived.
  ArenaView weights() {
    await_weights(0);
    return weights_in_flight();
  }
  /// Does not wait, so a reader must call `await_weights` first.
  ArenaView weights_in_flight() const { return view_of(weights_, layout_.elements()); }
  ArenaView gradients() const { return view_of(gradients_, layout_.gradient_elements()); }
  void move_gradients(Buffer arena) { gradients_ = std::move(arena); }

  /// Notes that `work` brings the updated weights of `range`. Ranges come from the arena's end to
  /// its start, which is the order in which the forward pass needs them.
  void expect_weights(Range range, Work work) { arriving_.emplace_back(range, work); }
  /// Waits for the weights from element `first` on.
  void await_weights(std::int64_t first);
  /// Call this if the group that was to bring them has failed.
  void forget_expected_weights() { arriving_.clear(); }

  // A sharded model's passes call these. Each kind finishes in the order in which it was started.
  void start_gather(Range block, BufferView weights);
  void finish_gather();
  void start_reduce(Range block, BufferView gradients);
  /// Adds this rank's part of the sum to its shards of the gradients.
  void finish_reduce(Range block, BufferView gradients);

  /// The format in which a sharded model's gradients travel.
  Compression compression = Compression::kNone;
  /// The time that the calls above have waited so far.
  Seconds waited{};

 private:
  ArenaView view_of(const Buffer& arena, std::int64_t elements) const {
    return {arena.view(), shards_ ? &*shards_ : nullptr, elements};
  }
  void wait_for(const Work& work);
  void finish_oldest(std::deque<std::vector<Work>>& started);

  const ParameterLayout& layout_;
  Device& device_;
  Communicator* group_;
  Order order_;
  std::optional<Shards> shards_;
  Buffer weights_;
  Buffer gradients_;
  std::deque<std::pair<Range, Work>> arriving_;
  std::deque<std::vector<Work>> gathers_;
  std::deque<std::vector<Work>> reductions_;
  /// The kernels that add to the gradients, by their size.
  std::map<std::int64_t, Kernel> additions_;
};

}  // namespace halay

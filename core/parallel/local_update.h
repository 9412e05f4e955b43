#pragma once

#include <optional>
#include <vector>

#include "core/parallel/clipper.h"
#include "core/parallel/strategy.h"

namespace halay {

/// Applies an optimizer to the gradients that a rank holds: it clips them, updates the weights, and
/// moves batch norm's running statistics. The model outlives it, and keeps its arenas in place.
class LocalUpdate {
 public:
  /// With `shards`, which outlive this object, it updates only those. Collective, so that a rank
  /// without room for the state fails on all ranks.
  LocalUpdate(const StrategyParts& parts, const ArenaView& gradients, const Shards* shards);

  /// Measures the gradients' norm, if that is wanted, and makes the next `apply` clip them. This is
  /// collective over the shards, or over the parts of a split model.
  void clip() const;
  /// Returns that norm as one float32 on the device, or an empty view if it is not measured.
  BufferView norm() const { return clipper_ ? clipper_->norm() : BufferView(); }

  void apply(std::int64_t step, double learning_rate) const;

  const Shards* shards() const { return shards_; }

  /// Appends the optimizer's arenas to `arenas`.
  void list_state(StateArena::Scope scope, std::vector<StateArena>& arenas) const;

 private:
  ArenaView state_view(std::size_t index) const {
    return {state_[index].view(), shards_, trained_elements_};
  }

  const Shards* shards_;
  std::int64_t trained_elements_;
  std::vector<std::string> state_names_;
  std::vector<Buffer> state_;
  std::vector<std::byte*> slots_;
  std::vector<Kernel> kernels_;
  std::optional<Clipper> clipper_;
};

}  // namespace halay

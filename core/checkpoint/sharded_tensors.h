#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/graph/parameters.h"
#include "halay/graph/model.h"

namespace halay {

/// Tensors that rank 0 saves and loads, but that other ranks hold. They travel a piece at a time,
/// so that no rank needs room for all of them. The model and the group outlive it.
class ShardedTensors {
 public:
  ShardedTensors(const Model& model, Communicator& group) : model_(model), group_(group) {}

  /// Adds the split parameters in an arena, each named `prefix` and its name.
  void add_split(const std::string& prefix, BufferView arena);
  /// Adds all parameters in one rank's arena. Every rank gives its own arena.
  void add_of_rank(int rank, const std::string& prefix, BufferView arena);

  bool empty() const { return entries_.empty(); }

  /// Runs `task` on rank 0, which may fetch from the tensors meanwhile. A piece that is not finite
  /// throws. Collective.
  void gather(const std::function<void(NamedTensors)>& task) const;
  /// Gives each rank its rows of rank 0's `tensors`. Collective.
  void scatter(const NamedTensors& tensors) const;

 private:
  struct Entry {
    std::string name;
    const Parameter* parameter;
    BufferView arena;
    /// The rank that holds the tensor, or -1 if it is split.
    int owner;
  };

  Range rows_on(int rank, const Entry& entry) const;
  /// Returns these rows of a tensor on every rank.
  std::vector<float> collect(const Entry& entry, Range rows) const;

  const Model& model_;
  Communicator& group_;
  std::vector<Entry> entries_;
};

}  // namespace halay

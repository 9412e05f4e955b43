#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/graph/parameters.h"
#include "halay/graph/model.h"

namespace halay {

/// Tensors that rank 0 saves and loads, but that other ranks hold. They travel a piece at a time,
/// so that no rank needs room for all of them. The model outlives it.
class ShardedTensors {
 public:
  explicit ShardedTensors(const Model& model) : model_(model) {}

  /// Adds the split or sharded parameters in an arena, each named `prefix` and its name.
  void add_spread(const std::string& prefix, const ArenaView& arena);
  /// Adds all parameters in one rank's arena. Every rank gives its own arena.
  void add_of_rank(int rank, const std::string& prefix, const ArenaView& arena);

  bool empty() const { return entries_.empty(); }

  /// Returns the size of this rank's arenas.
  std::int64_t bytes() const;
  /// Copies those arenas to the host. Any thread can then call `gather` while training goes on.
  void copy();

  /// Runs `task` on rank 0, which may fetch from the tensors meanwhile. A piece that is not finite
  /// throws. Collective.
  void gather(Communicator& group, const std::function<void(NamedTensors)>& task) const;
  /// Gives each rank its part of rank 0's `tensors`. Collective.
  void scatter(Communicator& group, const NamedTensors& tensors) const;

 private:
  struct Entry {
    std::string name;
    const Parameter* parameter;
    ArenaView arena;
    /// The rank that holds the tensor, or -1 if it is split or sharded.
    int owner;
  };

  /// Returns the arenas by their address.
  std::map<const std::byte*, BufferView> arenas() const;
  /// Returns the rows of which a rank may hold values.
  Range rows_on(int rank, const Entry& entry) const;
  /// Returns these rows of a tensor on every rank.
  std::vector<float> collect(Communicator& group, const Entry& entry, Range rows) const;

  const Model& model_;
  std::vector<Entry> entries_;
  std::vector<std::vector<float>> copies_;
};

}  // namespace halay

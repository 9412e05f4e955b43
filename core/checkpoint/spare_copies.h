#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/parallel/strategy.h"
#include "halay/base/path.h"

namespace halay {

/// Returns the ranks that keep copies of each rank's share: entry [c][r] has copy c of rank r's.
/// They lie on as many other hosts as there are, or else on the only host.
std::vector<std::vector<int>> spare_holders(const std::vector<std::string>& hosts,
                                            std::int64_t copies);

/// Keeps each rank's share of sharded state in the host memory of other ranks.
///
/// Survivors may be one step apart, so every rank keeps the shares of two steps. They pass them on
/// through files, since no collective works after a loss.
class SpareCopies {
 public:
  /// The strategy must have `updated_shards`. All arguments outlive this object. Collective.
  SpareCopies(const Model& model, const Strategy& strategy, Communicator& group,
              std::int64_t copies);

  /// Copies the shares as they are after `step`. Collective.
  void refresh(std::int64_t step);
  /// Notes that all ranks have finished the last refresh. Call it before the next one.
  void confirm() { generations_[1].step = 0; }

  /// Returns whether this rank has the shares of any step.
  bool has_any() const { return generations_[0].step > 0 || generations_[1].step > 0; }

  /// Writes the shares that this rank holds to `folder`, unless they are there.
  void write(const Path& folder) const;

  /// Returns the newest of this rank's steps of which `folder` has all shares.
  std::optional<WholeStep> assemble(const Path& folder) const;

 private:
  /// A range of one arena, and its place in its owner's share.
  struct Piece {
    std::int64_t arena = 0;
    Range range;
    std::int64_t owner = 0;
    std::int64_t offset = 0;
  };

  struct Generation {
    /// This is 0 unless the values are whole and may be needed.
    std::int64_t step = 0;
    std::vector<float> own;
    /// For each copy, the shares that this rank holds, in the order of their owners.
    std::vector<std::vector<float>> held;
  };

  void list_own_pieces(const Model& model, const Shards& updated);
  void read(const Path& folder, std::int64_t step, std::int64_t arena, Range range,
            std::span<float> values) const;

  Device& device_;
  Communicator& group_;
  std::vector<StateArena> arenas_;
  std::vector<Piece> own_pieces_;
  /// All ranks' pieces, sorted by their arena and their range.
  std::vector<Piece> pieces_;
  std::vector<std::int64_t> share_elements_;
  std::vector<std::vector<int>> holders_;
  /// For each copy, the sizes of its alltoall.
  std::vector<std::vector<std::int64_t>> sizes_;
  /// The newer one comes first.
  std::array<Generation, 2> generations_;
};

}  // namespace halay

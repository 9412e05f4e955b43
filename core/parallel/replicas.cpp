#include "halay/parallel/replicas.h"

#include <algorithm>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/graph/model_impl.h"
#include "core/parallel/strategy.h"
#include "halay/comm/agreement.h"

namespace halay {

namespace {

/// `ranks` are replicas, and `sums` their checksums.
void compare(const std::vector<int>& ranks, const std::vector<std::int64_t>& sums,
             const Communicator& group, std::int64_t step) {
  const auto holders = [&](std::int64_t sum) { return std::count(sums.begin(), sums.end(), sum); };
  if (holders(sums[0]) == std::ssize(sums)) return;

  const auto usual = std::max_element(sums.begin(), sums.end(), [&](auto left, auto right) {
    return holders(left) < holders(right);
  });
  const int odd =
      ranks[std::find_if(sums.begin(), sums.end(), [&](auto sum) { return sum != *usual; }) -
            sums.begin()];
  const int other = ranks[usual - sums.begin()];
  const std::string rest =
      2 * holders(*usual) > std::ssize(sums)
          ? counted(holders(*usual), "other rank") + "; suspect its memory"
          : fmt::format("rank {} on {}; either may be at fault", other, group.host_of(other));
  throw_on_every_rank(Error(fmt::format(
      "the replicas have drifted by step {}: the weights of rank {} on {} differ from those of {}",
      step, odd, group.host_of(odd), rest)));
}

}  // namespace

void require_identical_replicas(const Model& model, const DistributedOptimizer& optimizer,
                                Communicator& group) {
  const auto parts = static_cast<int>(layout_of(model).parts());
  if (group.size() == parts) return;
  Checksum checksum;
  const std::vector<StateArena> state = optimizer.strategy().state();
  const auto replicated =
      std::find_if(state.begin(), state.end(), std::mem_fn(&StateArena::is_replicated));
  if (replicated == state.end()) return;
  const BufferView weights = replicated->values.values;
  for (const Range piece : pieces_of({weights.elements})) {
    std::vector<float> values(piece.size());
    model.device().copy_now(weights.slice(piece), view_of(values));
    checksum.add(std::as_bytes(std::span(values)));
  }
  const std::vector<std::int64_t> all =
      group.gather_sizes({static_cast<std::int64_t>(checksum.value())});
  for (int part = 0; part < parts; ++part) {
    std::vector<int> ranks;
    std::vector<std::int64_t> sums;
    for (int rank = part; rank < group.size(); rank += parts) {
      ranks.push_back(rank);
      sums.push_back(all[rank]);
    }
    compare(ranks, sums, group, optimizer.steps());
  }
}

}  // namespace halay

#include "core/train/replicas.h"

#include <algorithm>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/comm/agreement.h"

namespace halay {

void require_identical_replicas(const Model& model, Communicator& group, std::int64_t step) {
  if (group.size() == 1) return;
  BufferView weights = model.weights();
  std::vector<float> copy(weights.memory == Memory::kHost ? 0 : weights.elements);
  if (!copy.empty()) model.device().copy_now(std::exchange(weights, view_of(copy)), view_of(copy));
  const std::vector<std::int64_t> sums = group.gather_sizes(
      {static_cast<std::int64_t>(Checksum().add(weights.as<const std::byte>()).value())});

  const auto holders = [&](std::int64_t sum) { return std::count(sums.begin(), sums.end(), sum); };
  if (holders(sums[0]) == group.size()) return;
  const auto usual = std::max_element(sums.begin(), sums.end(), [&](auto left, auto right) {
    return holders(left) < holders(right);
  });
  const auto odd = static_cast<int>(
      std::find_if(sums.begin(), sums.end(), [&](auto sum) { return sum != *usual; }) -
      sums.begin());
  const auto other = static_cast<int>(usual - sums.begin());
  const std::string rest =
      2 * holders(*usual) > group.size()
          ? counted(holders(*usual), "other rank") + "; suspect its memory"
          : fmt::format("rank {} on {}; either may be at fault", other, group.host_of(other));
  throw_on_every_rank(Error(fmt::format(
      "the replicas have drifted by step {}: the weights of rank {} on {} differ from those of {}",
      step, odd, group.host_of(odd), rest)));
}

}  // namespace halay

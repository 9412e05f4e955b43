#include "collectives/named/adasum.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/base/widened.h"

// Each rank receives one shard of every rank's vector, and combines those shards through the whole
// tree. After that, the ranks exchange only dot products, once for each level of the tree.
namespace halay::collectives {
namespace {

using Shards = std::vector<std::vector<double>>;

template <class T>
Shards exchange_shards(Communicator& group, BufferView buffer, bool over_hosts) {
  const std::int64_t length = share_of(buffer.elements, group.size(), group.rank()).size();
  std::vector<T> received(length * group.size());
  group.alltoall(buffer, view_of(received));

  std::vector<std::vector<int>> leaves;
  std::map<std::string, std::size_t> leaf_of_host;
  for (int rank = 0; rank < group.size(); ++rank) {
    const std::size_t leaf =
        over_hosts ? leaf_of_host.emplace(group.host_of(rank), leaves.size()).first->second
                   : leaves.size();
    leaves.resize(std::max(leaves.size(), leaf + 1));
    leaves[leaf].push_back(rank);
  }

  Shards shards;
  for (const std::vector<int>& ranks : leaves) {
    std::vector<double>& mean = shards.emplace_back(length);
    for (const int rank : ranks) {
      for (std::int64_t i = 0; i < length; ++i) {
        mean[i] += static_cast<double>(static_cast<Widened<T>>(received[rank * length + i])) /
                   static_cast<double>(ranks.size());
      }
    }
  }
  return shards;
}

double dot(const std::vector<double>& left, const std::vector<double>& right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0);
}

Shards combine_pairs(Communicator& group, Shards shards) {
  std::vector<double> products;
  for (std::size_t left = 0; left + 1 < shards.size(); left += 2) {
    const std::vector<double>& first = shards[left];
    const std::vector<double>& second = shards[left + 1];
    products.insert(products.end(), {dot(first, second), dot(first, first), dot(second, second)});
  }
  group.allreduce(view_of(products));

  Shards above;
  for (std::size_t left = 0; left < shards.size(); left += 2) {
    std::vector<double>& sum = above.emplace_back(std::move(shards[left]));
    if (left + 1 == shards.size()) break;
    const double* own = &products[left / 2 * 3];
    const auto weight = [&](double square) { return square > 0 ? 1 - own[0] / (2 * square) : 1; };
    std::transform(sum.begin(), sum.end(), shards[left + 1].begin(), sum.begin(),
                   [first = weight(own[1]), second = weight(own[2])](double a, double b) {
                     return first * a + second * b;
                   });
  }
  return above;
}

}  // namespace

void adasum(Communicator& group, BufferView buffer, bool over_hosts) {
  visit_type(buffer.type, [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      Shards shards = exchange_shards<T>(group, buffer, over_hosts);
      while (shards.size() > 1) shards = combine_pairs(group, std::move(shards));
      const BufferView own = buffer.slice(share_of(buffer.elements, group.size(), group.rank()));
      std::transform(shards[0].begin(), shards[0].end(), own.as<T>().begin(),
                     [](double value) { return T(static_cast<Widened<T>>(value)); });
    }
  });
  group.allgather(buffer);
}

}  // namespace halay::collectives

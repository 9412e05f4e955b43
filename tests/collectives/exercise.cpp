#include "tests/collectives/exercise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/text.h"
#include "core/comm/collective_traits.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

using Kind = Collective::Kind;
using Values = std::vector<double>;

/// The values are so small that every type holds every partial result exactly, in any order.
double value_at(int rank, std::int64_t index, const Collective& collective) {
  const Random random = test_random(rank);
  if (collective.op == ReduceOp::kProduct)
    return rank < 4 ? static_cast<double>(1 + random.below(index, 3)) : 1;
  const bool has_sign = name_of(collective.buffer.type)[0] != 'u';
  return static_cast<double>(random.below(index, 15) - (has_sign ? 7 : 0));
}

double reduced(std::int64_t index, const Collective& collective, int ranks) {
  double result = value_at(0, index, collective);
  for (int rank = 1; rank < ranks; ++rank) {
    const double value = value_at(rank, index, collective);
    if (collective.op == ReduceOp::kSum || collective.op == ReduceOp::kAverage) result += value;
    if (collective.op == ReduceOp::kProduct) result *= value;
    if (collective.op == ReduceOp::kMin) result = std::min(result, value);
    if (collective.op == ReduceOp::kMax) result = std::max(result, value);
  }
  return collective.op == ReduceOp::kAverage ? result / ranks : result;
}

/// In an alltoall, `table[i][j]` elements go from rank i to rank j. The other collectives use row 0
/// as their shard sizes.
using Table = std::vector<std::vector<std::int64_t>>;

Table table_of(std::int64_t elements, int ranks, bool even) {
  Table table(ranks);
  for (std::int64_t from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      const std::int64_t size = elements / ranks + (to < elements % ranks ? 1 : 0);
      table[from].push_back(even ? size : size * ((from + to) % 3));
    }
  }
  return table;
}

/// Returns the expected buffer, with NaN where the result is unspecified.
Values expected_of(const Collective& collective, const Table& table, int rank) {
  const auto ranks = static_cast<int>(table.size());
  Values expected;
  for (int owner = 0; owner < ranks; ++owner) {
    if (collective.kind == Kind::kAlltoall) {
      const std::int64_t first =
          std::accumulate(table[owner].begin(), table[owner].begin() + rank, std::int64_t{0});
      for (std::int64_t i = 0; i < table[owner][rank]; ++i)
        expected.push_back(value_at(owner, first + i, collective));
      continue;
    }
    for (std::int64_t i = 0; i < table[0][owner]; ++i) {
      const std::int64_t index = std::ssize(expected);
      const int source = collective.kind == Kind::kBroadcast ? collective.root : owner;
      const double value = is_reduction(collective) ? reduced(index, collective, ranks)
                                                    : value_at(source, index, collective);
      expected.push_back(collective.kind == Kind::kReduceScatter && owner != rank ? NAN : value);
    }
  }
  return expected;
}

template <class T>
bool gives_the_right_result(Communicator& group, const Placement& placement, Collective collective,
                            std::int64_t elements, bool even) {
  const bool alltoall = collective.kind == Kind::kAlltoall;
  const Table table = table_of(elements, group.size(), even);
  for (int row = 0; !even && row < (alltoall ? group.size() : 1); ++row)
    collective.sizes.insert(collective.sizes.end(), table[row].begin(), table[row].end());
  const std::vector<std::int64_t>& own_row = table[alltoall ? group.rank() : 0];
  std::vector<T> values(std::accumulate(own_row.begin(), own_row.end(), std::int64_t{0}));

  // Each rank's buffer starts at a different offset in its allocation.
  const std::int64_t room = 2 * (elements + group.size());
  const Buffer memory = placement.allocate(2 * room + group.size(), data_type_of<T>());
  collective.buffer = memory.view().slice({group.rank(), group.rank() + std::ssize(values)});
  const Values expected = expected_of(collective, table, group.rank());
  if (alltoall)
    collective.result =
        memory.view().slice({room + group.size(), room + group.size() + std::ssize(expected)});
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = narrow<T>(value_at(group.rank(), i, collective));

  placement.copy(view_of(values), collective.buffer);
  group.start(collective).wait();
  values.resize(expected.size());
  placement.copy(alltoall ? collective.result : collective.buffer, view_of(values));
  return std::equal(values.begin(), values.end(), expected.begin(), [](T found, double due) {
    return std::isnan(due) || widen(found) == widen(narrow<T>(due));
  });
}

/// Averages values whose sum would overflow the type.
template <class T>
bool averages_without_overflow(Communicator& group, const Placement& placement,
                               std::int64_t elements) {
  double large = 40000;
  if constexpr (std::is_integral_v<T> && sizeof(T) < 8) large = std::numeric_limits<T>::max() - 1;
  std::vector<T> values(elements, narrow<T>(large));
  const Buffer memory = placement.allocate(elements + 1, data_type_of<T>());
  const BufferView buffer = memory.view().slice({0, elements});
  placement.copy(view_of(values), buffer);
  group.allreduce(buffer, ReduceOp::kAverage);
  placement.copy(buffer, view_of(values));
  const double slack = std::is_arithmetic_v<T> ? 0 : 0.02 * large;
  return std::all_of(values.begin(), values.end(),
                     [&](T found) { return std::abs(widen(found) - large) <= slack; });
}

void copy_on_host(BufferView from, BufferView to) { std::copy_n(from.data, from.bytes(), to.data); }

}  // namespace

Placement in_private_memory() {
  return {[](std::int64_t elements, DataType type) {
            return Buffer({static_cast<std::byte*>(std::calloc(elements, bytes_per_element(type))),
                           elements, type},
                          std::free);
          },
          copy_on_host};
}

Placement in_memory_of(Communicator& group) {
  return {std::bind_front(&Communicator::allocate, &group), copy_on_host};
}

std::vector<std::string> exercise(Communicator& group, const Placement& placement, DataType type,
                                  std::int64_t elements) {
  std::vector<std::string> wrong;
  const auto check = [&](const Collective& collective, bool even) {
    if (visit_type(type, [&]<class T>(T /*zero*/) {
          return gives_the_right_result<T>(group, placement, collective, elements, even);
        }))
      return;
    wrong.push_back(fmt::format("{} {} {} of {} {}", even ? "even" : "uneven",
                                name_of(collective.op), name_of(collective.kind), elements,
                                name_of(type)));
  };
  for (const ReduceOp op :
       {ReduceOp::kSum, ReduceOp::kAverage, ReduceOp::kMin, ReduceOp::kMax, ReduceOp::kProduct}) {
    check({.kind = Kind::kAllreduce, .op = op}, true);
  }
  for (const bool even : {true, false}) {
    check({.kind = Kind::kReduceScatter, .op = even ? ReduceOp::kMax : ReduceOp::kAverage}, even);
    check({.kind = Kind::kAllgather}, even);
    check({.kind = Kind::kAlltoall}, even);
    check({.kind = Kind::kBroadcast, .root = even ? 0 : group.size() / 2}, true);
  }
  if (!visit_type(type, [&]<class T>(T /*zero*/) {
        return averages_without_overflow<T>(group, placement, elements);
      }))
    wrong.push_back(fmt::format("average of {} large {}", elements, name_of(type)));
  return wrong;
}

}  // namespace halay::test

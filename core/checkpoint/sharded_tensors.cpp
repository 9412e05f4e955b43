#include "core/checkpoint/sharded_tensors.h"

#include <array>
#include <exception>
#include <utility>

#include "core/base/tensor_checks.h"
#include "core/base/tensor_pieces.h"
#include "core/checkpoint/weight_file.h"
#include "core/graph/model_impl.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {

void ShardedTensors::add_spread(const std::string& prefix, const ArenaView& arena) {
  for (const Parameter& parameter : layout_of(model_).parameters_in(arena)) {
    if (parameter.is_spread(arena))
      entries_.push_back({prefix + parameter.name, &parameter, arena, -1});
  }
}

void ShardedTensors::add_of_rank(int rank, const std::string& prefix, const ArenaView& arena) {
  for (const Parameter& parameter : layout_of(model_).parameters_in(arena))
    entries_.push_back({prefix + parameter.name, &parameter, arena, rank});
}

std::map<const std::byte*, BufferView> ShardedTensors::arenas() const {
  std::map<const std::byte*, BufferView> found;
  for (const Entry& entry : entries_) found.emplace(entry.arena.values.data, entry.arena.values);
  return found;
}

std::int64_t ShardedTensors::bytes() const {
  std::int64_t total = 0;
  for (const auto& [address, arena] : arenas()) total += arena.bytes();
  return total;
}

void ShardedTensors::copy() {
  std::map<const std::byte*, BufferView> places = arenas();
  for (auto& [address, place] : places) {
    const BufferView original = std::exchange(place, view_of(copies_.emplace_back(place.elements)));
    model_.device().copy_now(original, place);
  }
  for (Entry& entry : entries_) entry.arena.values = places.at(entry.arena.values.data);
}

Range ShardedTensors::rows_on(int rank, const Entry& entry) const {
  const std::int64_t rows = entry.parameter->spec.shape[0];
  const std::int64_t parts = layout_of(model_).parts();
  if (entry.owner < 0) return share_of(rows, parts, rank % parts);
  return {0, rank == entry.owner ? rows : 0};
}

std::vector<float> ShardedTensors::collect(Communicator& group, const Entry& entry,
                                           Range rows) const {
  std::vector<float> all;
  if (entry.arena.shards != nullptr) {
    // Only its owner has a value's bits, and the others have zeros.
    all = entry.parameter->read(model_.device(), entry.arena, rows);
    group.allreduce(view_of(view_of(all).as<std::int32_t>()));
    return all;
  }
  for (int rank = std::max(entry.owner, 0); rank < group.size() && !rows.empty(); ++rank) {
    const Range held = rows.overlap(rows_on(rank, entry));
    if (held.empty()) continue;
    std::vector<float> values =
        rank == group.rank() ? entry.parameter->read(model_.device(), entry.arena, held)
                             : std::vector<float>(held.size() * entry.parameter->row_elements());
    group.broadcast(view_of(values), rank);
    all.insert(all.end(), values.begin(), values.end());
    rows.begin = held.end;
  }
  return all;
}

void ShardedTensors::gather(Communicator& group,
                            const std::function<void(NamedTensors)>& task) const {
  // A request has an entry's index, or -1 for the end, and then a range of its rows.
  using Request = std::array<std::int64_t, 3>;
  const auto announce = [&](Request request) {
    group.broadcast(view_of(request));
    return request;
  };
  const Excuse excuse(group);
  if (group.rank() > 0) {
    for (Request request = announce({}); request[0] >= 0; request = announce({}))
      collect(group, entries_[request[0]], {request[1], request[2]});
    return run_on_root(group, [] {});
  }

  NamedTensors tensors;
  for (std::int64_t index = 0; index < std::ssize(entries_); ++index) {
    const Entry& entry = entries_[index];
    tensors[entry.name] = {.shape = entry.parameter->spec.shape, .fetch = [&, index](Range rows) {
                             announce({index, rows.begin, rows.end});
                             std::vector<float> values = collect(group, entry, rows);
                             refuse_to_save_non_finite(entry.name, values);
                             return values;
                           }};
  }
  std::exception_ptr failure;
  try {
    task(std::move(tensors));
  } catch (const CommunicationError&) {
    throw;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  announce({-1});
  run_on_root(group, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void ShardedTensors::scatter(Communicator& group, const NamedTensors& tensors) const {
  for (const Entry& entry : entries_) {
    const Parameter& parameter = *entry.parameter;
    const std::int64_t width = parameter.row_elements();
    run_on_root(group, [&] { find_fitting(tensors, entry.name, parameter.spec.shape); });
    for (const Range rows : pieces_of(parameter.spec.shape)) {
      std::vector<float> values(rows.size() * width);
      run_on_root(group, [&] { values = tensors.at(entry.name).rows(rows); });
      group.broadcast(view_of(values));
      if (const Range own = rows.overlap(rows_on(group.rank(), entry)); !own.empty()) {
        const auto first = values.begin() + (own.begin - rows.begin) * width;
        parameter.write(model_.device(), entry.arena, own, {first, first + own.size() * width});
      }
    }
  }
}

}  // namespace halay

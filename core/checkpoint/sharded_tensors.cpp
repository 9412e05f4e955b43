#include "core/checkpoint/sharded_tensors.h"

#include <array>
#include <exception>

#include "core/base/tensor_checks.h"
#include "core/base/tensor_pieces.h"
#include "core/checkpoint/weight_file.h"
#include "core/graph/model_impl.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {

void ShardedTensors::add_split(const std::string& prefix, BufferView arena) {
  for (const Parameter& parameter : layout_of(model_).parameters()) {
    if (parameter.is_split()) entries_.push_back({prefix + parameter.name, &parameter, arena, -1});
  }
}

void ShardedTensors::add_of_rank(int rank, const std::string& prefix, BufferView arena) {
  for (const Parameter& parameter : layout_of(model_).parameters()) {
    if (parameter.range.end <= arena.elements)
      entries_.push_back({prefix + parameter.name, &parameter, arena, rank});
  }
}

Range ShardedTensors::rows_on(int rank, const Entry& entry) const {
  const std::int64_t rows = entry.parameter->spec.shape[0];
  const std::int64_t parts = layout_of(model_).parts();
  if (entry.owner < 0) return share_of(rows, parts, rank % parts);
  return {0, rank == entry.owner ? rows : 0};
}

std::vector<float> ShardedTensors::collect(const Entry& entry, Range rows) const {
  std::vector<float> all;
  for (int rank = std::max(entry.owner, 0); rank < group_.size() && !rows.empty(); ++rank) {
    const Range held = rows.overlap(rows_on(rank, entry));
    if (held.empty()) continue;
    std::vector<float> values =
        rank == group_.rank() ? entry.parameter->read(model_.device(), entry.arena, held)
                              : std::vector<float>(held.size() * entry.parameter->row_elements());
    group_.broadcast(view_of(values), rank);
    all.insert(all.end(), values.begin(), values.end());
    rows.begin = held.end;
  }
  return all;
}

void ShardedTensors::gather(const std::function<void(NamedTensors)>& task) const {
  // A request has an entry's index, or -1 for the end, and then a range of its rows.
  using Request = std::array<std::int64_t, 3>;
  const auto announce = [&](Request request) {
    group_.broadcast(view_of(request));
    return request;
  };
  const Excuse excuse(group_);
  if (group_.rank() > 0) {
    for (Request request = announce({}); request[0] >= 0; request = announce({}))
      collect(entries_[request[0]], {request[1], request[2]});
    return run_on_root(group_, [] {});
  }

  NamedTensors tensors;
  for (std::int64_t index = 0; index < std::ssize(entries_); ++index) {
    const Entry& entry = entries_[index];
    tensors[entry.name] = {.shape = entry.parameter->spec.shape, .fetch = [&, index](Range rows) {
                             announce({index, rows.begin, rows.end});
                             std::vector<float> values = collect(entry, rows);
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
  run_on_root(group_, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void ShardedTensors::scatter(const NamedTensors& tensors) const {
  for (const Entry& entry : entries_) {
    const Parameter& parameter = *entry.parameter;
    const std::int64_t width = parameter.row_elements();
    run_on_root(group_, [&] { find_fitting(tensors, entry.name, parameter.spec.shape); });
    for (const Range rows : pieces_of(parameter.spec.shape)) {
      std::vector<float> values(rows.size() * width);
      run_on_root(group_, [&] { values = tensors.at(entry.name).rows(rows); });
      group_.broadcast(view_of(values));
      if (const Range own = rows.overlap(rows_on(group_.rank(), entry)); !own.empty()) {
        const auto first = values.begin() + (own.begin - rows.begin) * width;
        parameter.write(model_.device(), entry.arena, own, {first, first + own.size() * width});
      }
    }
  }
}

}  // namespace halay

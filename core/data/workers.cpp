#include "core/data/workers.h"

#include "core/base/in_threads.h"
#include "halay/comm/agreement.h"

namespace halay {

void Workers::together(const std::function<void()>& task) const {
  group != nullptr ? run_together(*group, task) : task();
}

void Workers::agree_on(std::string_view what, const std::string& value) const {
  if (group != nullptr) require_same(*group, what, value);
}

std::vector<std::uint64_t> Workers::map(
    std::int64_t count, const std::function<std::uint64_t(std::int64_t)>& value_of) const {
  const Range own =
      group != nullptr ? share_of(count, group->size(), group->rank()) : Range{0, count};
  std::vector<std::uint64_t> values(count);
  together([&] {
    in_threads(own.size(), threads, [&](Range share) {
      for (std::int64_t index = own.begin + share.begin; index < own.begin + share.end; ++index)
        values[index] = value_of(index);
    });
  });
  if (group == nullptr) return values;
  const std::span bytes = std::as_writable_bytes(std::span(values));
  group->allgather(view_of(bytes),
                   group->gather_sizes({own.size() * std::int64_t{sizeof(std::uint64_t)}}));
  return values;
}

}  // namespace halay

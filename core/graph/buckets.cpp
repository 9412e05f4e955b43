#include "core/graph/buckets.h"

#include <utility>

namespace halay {

std::vector<Range> plan_buckets(std::span<const std::int64_t> tensor_ends,
                                std::int64_t bucket_elements) {
  std::vector<Range> buckets;
  std::int64_t begin = 0;
  for (const std::int64_t end : tensor_ends) {
    if (end - begin >= bucket_elements || end == tensor_ends.back()) {
      buckets.push_back({std::exchange(begin, end), end});
    }
  }
  return buckets;
}

std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    int ranks, bool statistics_apart) {
  const std::int64_t multiple = ranks > 1 ? std::int64_t{ranks} * Shards::kGranule : 1;
  std::vector<std::int64_t> ends;
  const std::vector<Parameter>& parameters = layout.parameters();
  for (std::size_t next = 1; next < parameters.size() && !parameters[next].spec.statistic; ++next) {
    const std::int64_t end = parameters[next].range.begin / multiple * multiple;
    // A layer's gradients are ready together.
    if (parameters[next].node != parameters[next - 1].node &&
        end > (ends.empty() ? 0 : ends.back()))
      ends.push_back(end);
  }
  ends.push_back(statistics_apart ? layout.trained_elements() : layout.elements());
  std::vector<Range> buckets =
      plan_buckets(ends, bucket_bytes / bytes_per_element(DataType::kFloat32));
  if (ends.back() < layout.elements()) buckets.push_back({ends.back(), layout.elements()});
  return buckets;
}

}  // namespace halay

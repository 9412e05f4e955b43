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

namespace {

/// Cuts `range` between layers, of which a bucket has enough to reach `bucket_bytes`.
std::vector<Range> cut_between_layers(const ParameterLayout& layout, Range range,
                                      std::int64_t last_cut, std::int64_t bucket_bytes, int ranks) {
  const std::int64_t multiple = ranks > 1 ? std::int64_t{ranks} * Shards::kGranule : 1;
  std::vector<std::int64_t> ends;
  const std::vector<Parameter>& parameters = layout.parameters();
  for (std::size_t next = 1; next < parameters.size() && parameters[next].range.begin < last_cut;
       ++next) {
    const std::int64_t end = (parameters[next].range.begin - range.begin) / multiple * multiple;
    // A layer's gradients are ready together.
    if (parameters[next].node != parameters[next - 1].node &&
        end > (ends.empty() ? 0 : ends.back()))
      ends.push_back(end);
  }
  ends.push_back(range.size());
  std::vector<Range> buckets =
      plan_buckets(ends, bucket_bytes / bytes_per_element(DataType::kFloat32));
  for (Range& bucket : buckets) bucket = {range.begin + bucket.begin, range.begin + bucket.end};
  return buckets;
}

}  // namespace

std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    int ranks, bool statistics_apart) {
  const std::int64_t trained = layout.trained_elements();
  const std::int64_t end = statistics_apart ? trained : layout.gradient_elements();
  std::vector<Range> buckets = cut_between_layers(layout, {0, end}, trained, bucket_bytes, ranks);
  if (end < layout.gradient_elements()) buckets.push_back({end, layout.gradient_elements()});
  return buckets;
}

std::vector<Range> parameter_blocks(const ParameterLayout& layout, int ranks) {
  // A few blocks exist at once, and must be small beside the model.
  const std::int64_t bytes = std::min<std::int64_t>(
      8 << 20, layout.elements() * bytes_per_element(DataType::kFloat32) / 16);
  std::vector<Range> blocks = gradient_buckets(layout, bytes, ranks, true);
  const Range frozen{layout.gradient_elements(), layout.elements()};
  if (frozen.empty()) return blocks;
  for (const Range block : cut_between_layers(layout, frozen, frozen.end, bytes, ranks))
    blocks.push_back(block);
  return blocks;
}

}  // namespace halay

#include "core/parallel/buckets.h"

#include "core/parallel/gradient_reducer.h"

namespace halay {

std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    Compression compression) {
  // A cut lies only between layers, since a layer's gradients are ready together.
  std::vector<std::int64_t> ends;
  const std::vector<Parameter>& parameters = layout.parameters();
  for (std::size_t next = 1; next < parameters.size() && !parameters[next].spec.statistic; ++next) {
    if (parameters[next].node != parameters[next - 1].node)
      ends.push_back(parameters[next].range.begin);
  }
  // Statistics are never compressed, so with compression they need a bucket of their own.
  ends.push_back(compression == Compression::kNone ? layout.elements() : layout.trained_elements());
  std::vector<Range> buckets =
      plan_buckets(ends, bucket_bytes / bytes_per_element(DataType::kFloat32));
  if (ends.back() < layout.elements()) buckets.push_back({ends.back(), layout.elements()});
  return buckets;
}

}  // namespace halay

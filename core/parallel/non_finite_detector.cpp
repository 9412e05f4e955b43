#include "core/parallel/non_finite_detector.h"

#include "core/graph/model_impl.h"

namespace halay {
namespace {

/// The first bad element is encoded as this number + rank x arena size + the element's index.
/// float64 holds it exactly.
constexpr std::int64_t kFirstFinding = -(std::int64_t{1} << 53);

}  // namespace

NonFiniteDetector::NonFiniteDetector(const Model& model, const ArenaView& gradients,
                                     const std::vector<Range>& buckets, int rank)
    : model_(model), finding_(model.device().allocate(1, DataType::kFloat64)) {
  for (const Range bucket : buckets) {
    const std::int64_t base = kFirstFinding + rank * layout_of(model).elements() + bucket.begin;
    const ops::FindNonFinite search{{0, {bucket.size()}}, {1, {1}, DataType::kFloat64}, base};
    searches_.push_back({bucket, gradients.slice(bucket).data, model.device().compile(search)});
  }
}

void NonFiniteDetector::search_through(std::int64_t elements) {
  for (; next_ < searches_.size() && searches_[next_].bucket.end <= elements; ++next_) {
    const std::array slots{searches_[next_].values, finding().data};
    searches_[next_].kernel({.slots = slots});
  }
}

std::pair<int, std::string> NonFiniteDetector::locate(double finding) const {
  const std::int64_t place = static_cast<std::int64_t>(finding) - kFirstFinding;
  const std::int64_t elements = layout_of(model_).elements();
  std::string name;
  for (const Parameter& parameter : layout_of(model_).parameters()) {
    if (parameter.range.begin <= place % elements) name = parameter.name;
  }
  return {static_cast<int>(place / elements), name};
}

}  // namespace halay

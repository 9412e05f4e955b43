#include "launcher/search/tpe.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace halay::search {
namespace {

/// With fewer scores than this, candidates are drawn at random.
constexpr double kFewestScores = 10;
/// This share of the scored trials counts as good, up to a limit.
constexpr double kGoodShare = 0.1;
constexpr double kMostGood = 25;
/// Of more other trials than this, an even sample is taken, which bounds the cost of a draw.
constexpr std::size_t kMostOthers = 400;
constexpr int kDraws = 24;
/// The prior weighs as much as this many trials.
constexpr double kPriorWeight = 2;
/// A kernel's width is this share of the trials' spread.
constexpr double kWidthOfSpread = 0.35;

/// How far the kernels of a density reach on ordered axes.
struct Reach {
  /// The least standard deviation of a kernel.
  double narrowest = 0;
  /// The chance, on each axis, that a kernel draws its value from anywhere. Without it, a setting
  /// would stay on any plateau on which the first good trials happen to lie.
  double stray = 0;
};

/// Both shrink as scores come in, so that the search first explores and then refines.
Reach reach_after(double scores, std::size_t dimensions) {
  const double shrinking = std::pow(kFewestScores / scores, 0.7);
  return {0.18 * shrinking, shrinking / static_cast<double>(std::max<std::size_t>(dimensions, 2))};
}

/// A dimension as the densities see it. An ordered one runs from 0 to 1, and a list of numbers
/// counts as ordered. The coordinate of any other value is its index.
class Axis {
 public:
  explicit Axis(const Dimension& dimension) : dimension_(&dimension), values_(dimension.choices) {
    const auto is_number = [](const FlagValue& value) { return number_of(value).has_value(); };
    is_ordered_ =
        dimension.interval || (values_.size() > 2 && std::ranges::all_of(values_, is_number));
    if (is_ordered_) std::ranges::sort(values_, {}, number_of);
  }

  bool is_ordered() const { return is_ordered_; }

  /// Returns how many values it has, or 0 if it is continuous.
  double count() const {
    return static_cast<double>(dimension_->interval ? dimension_->interval->count()
                                                    : std::ssize(values_));
  }

  double coordinate_of(const FlagValue& value) const {
    if (dimension_->interval) return dimension_->interval->share_of(number_of(value).value());
    const auto index = static_cast<double>(std::ranges::find(values_, value) - values_.begin());
    return is_ordered_ ? (index + 0.5) / count() : index;
  }

  FlagValue value_at(double coordinate) const {
    if (dimension_->interval) return dimension_->interval->at(coordinate);
    const double index = is_ordered_ ? coordinate * count() : coordinate;
    return values_[std::min(static_cast<std::size_t>(index), values_.size() - 1)];
  }

 private:
  const Dimension* dimension_;
  std::vector<FlagValue> values_;
  bool is_ordered_;
};

/// A candidate's coordinates. A dimension without a value has NaN.
using Point = std::vector<double>;

Point point_of(const std::vector<Axis>& axes, const Candidate& candidate) {
  Point point;
  for (const std::optional<FlagValue>& value : candidate)
    point.push_back(value ? axes[point.size()].coordinate_of(*value) : NAN);
  return point;
}

/// A weighted mixture of one kernel around each trial, and a uniform prior. A kernel spans all
/// dimensions, so that the density keeps which values go well together.
class ParzenDensity {
 public:
  ParzenDensity(const std::vector<Axis>& axes, std::vector<Point> centres,
                std::vector<double> weights, const Reach& reach)
      : axes_(axes),
        stray_(reach.stray),
        centres_(std::move(centres)),
        weights_(std::move(weights)) {
    const auto count = static_cast<double>(centres_.size());
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const Axis& axis = axes[index];
      // A kernel on few values must still reach its neighbours.
      const double cell = axis.count() > 0 ? 0.4 / axis.count() : 0;
      widths_.push_back(axis.is_ordered() ? std::max({kWidthOfSpread * spread_along(index),
                                                      reach.narrowest, cell})
                                          : std::min(1.5 / (count + 1), 1.0));
    }
    weights_.push_back(kPriorWeight * std::accumulate(weights_.begin(), weights_.end(), 0.0) /
                       count);
    centres_.emplace_back(axes.size(), NAN);
  }

  /// Returns the density, up to a constant factor.
  double at(const Point& point) const {
    double sum = 0;
    for (std::size_t kernel = 0; kernel < centres_.size(); ++kernel) {
      double product = weights_[kernel];
      for (std::size_t index = 0; index < point.size(); ++index)
        product *= kernel_at(index, centres_[kernel][index], point[index]);
      sum += product;
    }
    return sum;
  }

  Candidate draw(const Space& space, const Random& random) const {
    double place = random.uniform(0) * std::accumulate(weights_.begin(), weights_.end(), 0.0);
    std::size_t kernel = 0;
    while (kernel + 1 < weights_.size() && (place -= weights_[kernel]) >= 0) ++kernel;
    Candidate candidate;
    for (const Dimension& dimension : space.dimensions()) {
      const std::size_t index = candidate.size();
      const bool applies = dimension.applies_to(candidate);
      candidate.emplace_back();
      if (applies)
        candidate.back() =
            draw_near(dimension, index, centres_[kernel][index], random.fork(index + 1));
    }
    return candidate;
  }

 private:
  /// Returns the centres' standard deviation along an axis.
  double spread_along(std::size_t index) const {
    double total = 0;
    double sum = 0;
    double squares = 0;
    for (std::size_t kernel = 0; kernel < centres_.size(); ++kernel) {
      const double value = centres_[kernel][index];
      if (std::isnan(value)) continue;
      total += weights_[kernel];
      sum += weights_[kernel] * value;
      squares += weights_[kernel] * value * value;
    }
    return total > 0 ? std::sqrt(std::max(squares / total - std::pow(sum / total, 2), 0.0)) : 0;
  }

  /// The uniform density is 1 on every axis.
  double kernel_at(std::size_t index, double centre, double value) const {
    if (std::isnan(centre) || std::isnan(value)) return 1;
    const double width = widths_[index];
    if (!axes_[index].is_ordered())
      return width + (centre == value ? (1 - width) * axes_[index].count() : 0);
    const double scale = width * std::numbers::sqrt2;
    const double within = (std::erf((1 - centre) / scale) + std::erf(centre / scale)) / 2;
    const double normal = std::exp(-std::pow((value - centre) / scale, 2)) *
                          std::numbers::inv_sqrtpi / (scale * within);
    return stray_ + (1 - stray_) * normal;
  }

  FlagValue draw_near(const Dimension& dimension, std::size_t index, double centre,
                      const Random& random) const {
    constexpr std::uint64_t kMostTries = 100;
    const Axis& axis = axes_[index];
    if (std::isnan(centre) || random.uniform(1) < (axis.is_ordered() ? stray_ : widths_[index]))
      return dimension.draw(random, 0);
    for (std::uint64_t tries = 1; axis.is_ordered() && tries <= kMostTries; ++tries) {
      // This is the Box-Muller transform.
      const double normal = std::sqrt(-2 * std::log1p(-double{random.uniform(2 * tries)})) *
                            std::cos(2 * std::numbers::pi * random.uniform(2 * tries + 1));
      const double value = centre + widths_[index] * normal;
      if (value >= 0 && value <= 1) return axis.value_at(value);
    }
    return axis.value_at(centre);
  }

  const std::vector<Axis>& axes_;
  double stray_;
  /// The prior is the last kernel, and has no coordinates.
  std::vector<Point> centres_;
  std::vector<double> weights_;
  /// For an ordered axis, this is the kernels' standard deviation. For any other, it is the chance
  /// that a kernel draws its value anew.
  std::vector<double> widths_;
};

}  // namespace

std::optional<Candidate> suggest_by_tpe(const Space& space, const Observations& observations,
                                        const std::set<Candidate>& taken, const Random& random) {
  const auto scored = static_cast<double>(observations.ranked.size());
  if (scored < kFewestScores) return space.draw_new(taken, random);
  const std::vector<Axis> axes(space.dimensions().begin(), space.dimensions().end());
  const double good_count = std::min(std::ceil(kGoodShare * scored), kMostGood);
  std::vector<Point> good;
  std::vector<double> weights;
  while (static_cast<double>(good.size()) < good_count) {
    weights.push_back(good_count - static_cast<double>(good.size()));
    good.push_back(point_of(axes, *observations.ranked[good.size()]));
  }
  // A running trial counts as a poor one, so that other groups look elsewhere.
  std::vector<const Candidate*> rest(observations.ranked.begin() + std::ssize(good),
                                     observations.ranked.end());
  rest.insert(rest.end(), observations.unscored.begin(), observations.unscored.end());
  std::vector<Point> others;
  for (std::size_t index = 0; index < rest.size(); index += 1 + rest.size() / kMostOthers)
    others.push_back(point_of(axes, *rest[index]));

  const Reach reach = reach_after(scored, axes.size());
  const ParzenDensity promising(axes, std::move(good), std::move(weights), reach);
  // The poor trials stray less, so a value that none has tried gets a high ratio.
  const ParzenDensity poor(axes, others, std::vector(others.size(), 1.0),
                           {reach.narrowest, reach.stray / 4});
  std::optional<Candidate> best;
  double best_ratio = -1;
  for (int draw = 0; draw < kDraws; ++draw) {
    Candidate candidate = promising.draw(space, random.fork(draw));
    const Point point = point_of(axes, candidate);
    const double ratio = promising.at(point) / poor.at(point);
    if (ratio <= best_ratio || taken.contains(candidate)) continue;
    best = std::move(candidate);
    best_ratio = ratio;
  }
  return best ? best : space.draw_new(taken, random);
}

}  // namespace halay::search

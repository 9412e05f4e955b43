#include <cmath>

#include "core/train/tally.h"

namespace halay {
namespace {

/// The errors of one column over some targets.
struct Errors {
  double count = 0;
  /// The targets' mean, and the sum of their squared distances from it.
  double mean = 0;
  double spread = 0;
  double absolute = 0;
  double squared = 0;

  /// This is the update of Chan, Golub and LeVeque, which stays accurate even if the mean is large.
  void add(const Errors& other) {
    if (other.count == 0) return;
    const double step = other.mean - mean;
    const double share = other.count / (count + other.count);
    *this = {count + other.count, mean + step * share,
             spread + other.spread + step * step * count * share, absolute + other.absolute,
             squared + other.squared};
  }
};

class NumberTally final : public Tally {
 public:
  NumberTally(std::int64_t columns, std::int64_t batches)
      : columns_(columns), errors_(columns * batches) {}

  void add(const ScoredBatch& batch) override {
    for (std::size_t target = 0; target < batch.targets.size(); ++target) {
      if (batch.is_masked(target)) continue;
      const double value = batch.targets[target];
      const double error = batch.outputs[target] - value;
      errors_[batch.number * columns_ + target % columns_].add(
          {1, value, 0, std::abs(error), error * error});
    }
  }

  void finish(Communicator& group, const Schema& schema, Score& score) override {
    // Only one rank has each batch, and the others have zeros.
    group.allreduce(view_of(
        std::span(&errors_.front().count, errors_.size() * sizeof(Errors) / sizeof(double))));
    for (std::int64_t column = 0; column < columns_; ++column) {
      Errors all;
      for (std::size_t place = column; place < errors_.size(); place += columns_)
        all.add(errors_[place]);
      if (all.count == 0) continue;
      // Like scikit-learn, this gives a constant target 1 if it is met, and otherwise 0.
      const double explained = all.spread > 0     ? 1 - all.squared / all.spread
                               : all.squared == 0 ? 1
                                                  : 0;
      score.parts.push_back(
          {schema.output_name(column),
           static_cast<std::int64_t>(all.count),
           {{Metric::kMae, all.absolute / all.count * schema.output_scale(column).deviation},
            {Metric::kR2, explained}}});
    }
    average_parts(score);
  }

 private:
  std::int64_t columns_;
  /// There is one for each column of each batch.
  std::vector<Errors> errors_;
};

}  // namespace

std::unique_ptr<Tally> make_number_tally(std::int64_t columns, std::int64_t batches) {
  return std::make_unique<NumberTally>(columns, batches);
}

}  // namespace halay

#pragma once

#include <set>
#include <vector>

#include "halay/device/device.h"

namespace halay::test {

/// Holds the operands of some ops, and compares each device's results with the reference's.
class Trial {
 public:
  /// The values are random between `low` and `high`.
  ops::Operand input(Shape shape, double low = -1, double high = 1);
  /// About `density` of the values are random, and the others are zero.
  ops::Operand sparse_input(Shape shape, double density);
  /// The values are random whole numbers that are at least 0 and below `bound`.
  ops::Operand whole_numbers(Shape shape, std::int64_t bound, DataType type = DataType::kInt32);
  ops::Operand exactly(Shape shape, std::vector<double> values, DataType type = DataType::kFloat32);
  /// The values are NaN, which exposes an op that does not overwrite them. For kAdd they are
  /// random.
  ops::Operand output(Shape shape, ops::Write write = ops::Write::kReplace);

  /// Runs the ops in order. Then every tensor, input or result, must agree with the reference, to
  /// `tolerance` times its largest value. Bytes between tensors must be untouched, and a second
  /// launch of the same kernels must give the same bits. In a run for bfloat16, all products are
  /// in bfloat16. A GPU then runs the ops with all tensors in bfloat16 that may be, and with some.
  void check(const std::vector<ops::Op>& ops, double tolerance = 2e-6) const;

  /// Does the same, but a GPU tries each choice of the tensors that may be bfloat16.
  void check_each_storage(const std::vector<ops::Op>& ops, double tolerance) const;

  /// Returns what `device` leaves in each tensor, by slot.
  std::vector<std::vector<double>> run(Device& device, const std::vector<ops::Op>& ops) const;

  Frame frame{.seed = 7,
              .step = 3,
              .first_sample = 5,
              .loss_scale = 0.125F,
              .learning_rate = 0.01,
              .sample_scale = 0.25F};

 private:
  struct Values {
    std::vector<double> values;
    DataType type;
  };

  void compare(const std::vector<ops::Op>& ops, double tolerance) const;
  void compare_in_bfloat16(std::vector<ops::Op> ops, std::set<int> narrow, double tolerance) const;
  /// Stores the factors as bfloat16, and those of the `narrow` slots that may be.
  void store_in_bfloat16(std::vector<ops::Op>& ops, std::set<int> narrow);

  std::vector<Values> tensors_;
};

/// Returns the largest difference relative to the largest expected value, or infinity if NaNs
/// differ.
double relative_error(std::span<const double> actual, std::span<const double> expected);

}  // namespace halay::test

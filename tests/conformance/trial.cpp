#include "tests/conformance/trial.h"

#include <cmath>

#include "core/device/bfloat16_rules.h"
#include "tests/conformance/devices.h"
#include "tests/conformance/reference.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

constexpr std::uint8_t kGuardByte = 0xFF;  // These bytes form a NaN, which exposes a stray read.
// A factor is off by up to 2^-11 in TF32, and attention's gradient takes three products in a row.
constexpr double kTf32Tolerance = 6 * 0x1p-11;

/// The reference rounds factors and stored results as a device does. A value near a tie may still
/// round the other way, by 2^-7, and a kernel may round values that are no operands.
double bfloat16_tolerance(std::vector<ops::Op> ops) {
  double tolerance = 0;
  for (ops::Op& op : ops) {
    const bool multiplies = ops::multiplies_in_bfloat16(op);
    const ops::OperandFields factors = ops::bfloat16_factors(op);
    if (multiplies && factors.empty()) return 3 * 0x1p-8;  // Attention rounds its probabilities.
    // cuDNN's convolutions may round their results.
    bool rounds = multiplies && is_gpu() && !std::holds_alternative<ops::MatrixProduct>(op);
    for (const ops::Operand* field : ops::fields_of(op)) {
      rounds |= field->type == DataType::kBfloat16 &&
                std::count(factors.begin(), factors.end(), field) == 0;
    }
    if (rounds) tolerance = 0x1p-7;
  }
  return tolerance;
}

}  // namespace

ops::Operand Trial::exactly(Shape shape, std::vector<double> values, DataType type) {
  REQUIRE(std::ssize(values) == element_count(shape));
  visit_type(type, [&]<class T>(T /*zero*/) {
    for (double& value : values) value = widen(narrow<T>(value));
  });
  tensors_.push_back({std::move(values), type});
  return {static_cast<int>(tensors_.size() - 1), std::move(shape), type};
}

ops::Operand Trial::input(Shape shape, double low, double high) {
  const Random random = test_random(tensors_.size());
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = low + (high - low) * random.uniform(i);
  return exactly(std::move(shape), std::move(values));
}

ops::Operand Trial::sparse_input(Shape shape, double density) {
  ops::Operand operand = input(std::move(shape));
  const Random random = test_random(tensors_.size()).fork(1);
  std::vector<double>& values = tensors_.back().values;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= random.uniform(i) < density ? 1 : 0;
  return operand;
}

ops::Operand Trial::whole_numbers(Shape shape, std::int64_t bound, DataType type) {
  ops::Operand operand = input(std::move(shape), 0, static_cast<double>(bound));
  for (double& value : tensors_.back().values) {
    value = std::min(std::floor(value), static_cast<double>(bound - 1));
  }
  tensors_.back().type = operand.type = type;
  return operand;
}

ops::Operand Trial::output(Shape shape, ops::Write write) {
  if (write == ops::Write::kAdd) return input(std::move(shape));
  std::vector<double> values(element_count(shape), NAN);
  return exactly(std::move(shape), std::move(values));
}

std::vector<std::vector<double>> Trial::run(Device& device, const std::vector<ops::Op>& ops) const {
  std::vector<std::int64_t> offsets;
  std::vector<std::uint8_t> before(Buffer::kAlignmentBytes, kGuardByte);
  const auto part_of = [&]<class T>(std::vector<std::uint8_t>& bytes, std::size_t slot, T) {
    return std::span(reinterpret_cast<T*>(&bytes[offsets[slot]]), tensors_[slot].values.size());
  };
  for (std::size_t slot = 0; slot < tensors_.size(); ++slot) {
    const Values& tensor = tensors_[slot];
    offsets.push_back(std::ssize(before));
    const std::int64_t bytes = std::ssize(tensor.values) * bytes_per_element(tensor.type);
    before.resize(round_up(offsets.back() + bytes + 1, Buffer::kAlignmentBytes), kGuardByte);
    visit_type(tensor.type, [&]<class T>(T zero) {
      std::transform(tensor.values.begin(), tensor.values.end(),
                     part_of(before, slot, zero).begin(), narrow<T>);
    });
  }

  const Buffer arena = device.allocate(std::ssize(before), DataType::kUint8);
  std::vector<std::byte*> slots;
  slots.reserve(offsets.size());
  for (const std::int64_t offset : offsets) slots.push_back(arena.view().data + offset);
  std::vector<Kernel> kernels;
  kernels.reserve(ops.size());
  for (const ops::Op& op : ops) kernels.push_back(device.compile(op));
  const auto launch = [&] {
    Frame bound = frame;
    bound.slots = slots;
    device.copy_now(view_of(before), arena.view());
    for (const Kernel& kernel : kernels) kernel(bound);
    std::vector<std::uint8_t> bytes(before.size());
    device.copy_now(arena.view(), view_of(bytes));
    return bytes;
  };
  std::vector<std::uint8_t> after = launch();
  const bool repeats = launch() == after;
  CHECK(repeats);

  std::vector<std::vector<double>> results;
  for (std::size_t slot = 0; slot < tensors_.size(); ++slot) {
    visit_type(tensors_[slot].type, [&](auto zero) {
      const std::span values = part_of(after, slot, zero);
      results.emplace_back();
      for (const auto value : values) results.back().push_back(widen(value));
      std::fill_n(&after[offsets[slot]], values.size_bytes(), kGuardByte);
    });
  }
  CHECK(std::count(after.begin(), after.end(), kGuardByte) == std::ssize(after));
  return results;
}

void Trial::check(const std::vector<ops::Op>& ops, double tolerance) const {
  if (!multiplies_in_bfloat16())
    return compare(ops, rounds_to_tf32() ? tolerance + kTf32Tolerance : tolerance);
  const Random random = test_random(tensors_.size() + tensors_[0].values.size());
  for (const double share : is_gpu() ? std::vector{1.0, 0.5} : std::vector{0.0}) {
    CAPTURE(share);
    std::set<int> narrow;
    for (int slot = 0; slot < std::ssize(tensors_); ++slot) {
      if (random.uniform(slot) < share) narrow.insert(slot);
    }
    compare_in_bfloat16(ops, std::move(narrow), tolerance);
  }
}

void Trial::check_each_storage(const std::vector<ops::Op>& ops, double tolerance) const {
  if (!multiplies_in_bfloat16() || !is_gpu()) return check(ops, tolerance);
  std::set<int> free_slots;
  for (ops::Op op : ops) {
    ops::set_bfloat16(op);
    for (const ops::Operand* field : ops::may_be_bfloat16(op)) free_slots.insert(field->slot);
    for (const ops::Operand* factor : ops::bfloat16_factors(op)) free_slots.erase(factor->slot);
  }
  std::vector<std::set<int>> choices{{}};
  for (const int slot : free_slots) {
    for (std::set<int> narrow : std::vector(choices)) {
      narrow.insert(slot);
      choices.push_back(std::move(narrow));
    }
  }
  for (const std::set<int>& narrow : choices) {
    CAPTURE(narrow);
    compare_in_bfloat16(ops, narrow, tolerance);
  }
}

void Trial::compare_in_bfloat16(std::vector<ops::Op> ops, std::set<int> narrow,
                                double tolerance) const {
  Trial trial = *this;
  for (ops::Op& op : ops) ops::set_bfloat16(op);
  if (is_gpu()) trial.store_in_bfloat16(ops, std::move(narrow));
  trial.compare(ops, tolerance + bfloat16_tolerance(ops));
}

void Trial::store_in_bfloat16(std::vector<ops::Op>& ops, std::set<int> narrow) {
  for (ops::Op& op : ops) {
    for (const ops::Operand* factor : ops::bfloat16_factors(op)) narrow.insert(factor->slot);
  }
  for (ops::Op& op : ops) {
    const ops::OperandFields allowed = ops::may_be_bfloat16(op);
    for (const ops::Operand* field : ops::fields_of(op)) {
      if (std::count(allowed.begin(), allowed.end(), field) == 0) narrow.erase(field->slot);
    }
  }
  for (ops::Op& op : ops) {
    for (ops::Operand* field : ops::fields_of(op)) {
      if (!narrow.contains(field->slot)) continue;
      field->type = tensors_[field->slot].type = DataType::kBfloat16;
      for (double& value : tensors_[field->slot].values) value = reference::to_bfloat16(value);
    }
    for (const ops::Operand* factor : ops::bfloat16_factors(op))
      REQUIRE(factor->type == DataType::kBfloat16);
  }
}

void Trial::compare(const std::vector<ops::Op>& ops, double tolerance) const {
  std::vector<Values> expected = tensors_;
  reference::Tensors addresses;
  for (Values& tensor : expected) addresses.push_back(tensor.values.data());
  for (const ops::Op& op : ops) reference::run(op, addresses, frame);

  for_each_device([&](Device& device) {
    const std::vector<std::vector<double>> actual = run(device, ops);
    for (std::size_t slot = 0; slot < actual.size(); ++slot) {
      CAPTURE(slot);
      CHECK(relative_error(actual[slot], expected[slot].values) <= tolerance);
    }
  });
}

double relative_error(std::span<const double> actual, std::span<const double> expected) {
  double error = 0;
  double scale = 1e-30;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual[i]) != std::isnan(expected[i])) return INFINITY;
    if (std::isnan(expected[i])) continue;
    error = std::max(error, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return error / scale;
}

}  // namespace halay::test

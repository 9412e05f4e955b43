// This program compares each built-in model's loss and gradients with the CPU's, at the shapes of
// its benchmark and in each precision, bfloat16 also without fused kernels. cuDNN picks kernels by
// shape, so small cases prove little.
//   model_conformance cpu|cuda BATCH [MODEL...]     A BATCH of 0 takes each model's own.
#include <halay/halay.h>

#include <cmath>
#include <iostream>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/cores.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/device/gpu.h"
#include "core/graph/model_impl.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

struct Precision {
  const char* name;
  /// The relative error of one factor of a product.
  float rounding;
  /// Rounding can move a ReLU's input across zero, which changes a gradient by about this much.
  double least_tolerance;
  bool tf32 = false;
  bool bf16 = false;
};

constexpr std::array kPrecisions{Precision{"fp32", 0x1p-18F, 5e-3},
                                 Precision{"tf32", 0x1p-10F, 2e-2, true},
                                 Precision{"bf16", 0x1p-7F, 5e-2, false, true}};

/// Runs one forward and backward pass, and returns the gradients and a tensor named "loss". Each
/// weight is first changed by a random fraction of up to `noise`.
NamedTensors one_pass(const models::Definition& definition, std::int64_t rows, Device& device,
                      float noise, bool bf16 = false) {
  const models::Workload& work = definition.workload;
  Model model(definition.build(work.sample, work.classes), device, {.bf16 = bf16});
  const TensorSpec input = model.graph().inputs()[0];
  const TensorSpec target = model.graph().loss_spec().targets[0];
  const Random random = test_random(1);
  std::vector<float> weights(model.weights().elements);
  device.copy_now(model.weights(), view_of(weights));
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] *= 1 + noise * (2 * random.fork(0).uniform(i) - 1);
  device.copy_now(view_of(weights), model.weights());

  const auto upload = [&](auto values) {
    Buffer buffer = device.allocate(std::ssize(values), view_of(values).type);
    device.copy_now(view_of(values), buffer.view());
    return buffer;
  };
  const auto ids = [&](const TensorSpec& spec, const Random& stream) {
    std::vector<std::int32_t> values(rows * element_count(spec.shape));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<std::int32_t>(stream.below(i, work.classes));
    return upload(values);
  };
  // Pixels are centred, as in training. Otherwise a new ViT's tokens are nearly equal, and its
  // queries' gradient cancels so far that bfloat16 leaves an error of 10%, or in PyTorch of 20%.
  std::vector<float> samples(rows * element_count(work.sample));
  for (std::size_t i = 0; i < samples.size(); ++i) {
    samples[i] = definition.input == InputKind::kWords
                     ? static_cast<float>(random.below(i, work.classes))
                     : 2 * random.uniform(i) - 1;
  }
  const Buffer inputs = input.type == DataType::kInt32 ? ids(input, random) : upload(samples);
  const Buffer labels = ids(target, random.fork(1));
  model.forward_backward(
      {.tensors = {{input, inputs.view()}, {target, labels.view()}}, .global_samples = rows});

  NamedTensors results = layout_of(model).view(device, model.gradients());
  fetch_all(results);
  std::array<double, Model::Impl::kTotals> totals{};
  device.copy_now(model.impl().totals(), view_of(totals));
  results["loss"] = {{}, {static_cast<float>(totals[0])}};
  return results;
}

double root_mean_square(const Tensor& tensor) {
  double sum = 0;
  for (const double value : tensor.values) sum += value * value;
  return std::sqrt(sum / static_cast<double>(tensor.values.size()));
}

/// Returns the size against which the error of a tensor counts. A bias of attention's keys has no
/// effect, so its gradient is only rounding. It counts against the gradient of its layer's weight.
double size_of(const std::string& name, const NamedTensors& due) {
  const double own = root_mean_square(due.at(name));
  const auto weight = due.find(name.substr(0, name.rfind('.')) + ".weight");
  if (!name.ends_with(".bias") || weight == due.end()) return own;
  const double other = root_mean_square(weight->second);
  return own < 1e-4 * other ? other : own;
}

double relative_error(Tensor found, const Tensor& due, double size) {
  for (std::size_t i = 0; i < due.values.size(); ++i) found.values[i] -= due.values[i];
  const double gap = root_mean_square(found);
  return gap == 0 ? 0 : gap / size;
}

/// Returns whether `found` agrees with `due`, which the CPU gave in float32. A deep network
/// magnifies rounding errors, so the tolerance is derived from `rounded`, which the CPU gave when
/// the weights had errors of that size.
bool agrees(const std::string& title, const NamedTensors& found, const Precision& precision,
            const NamedTensors& due, const NamedTensors& rounded) {
  bool all_agree = true;
  std::pair<double, std::string> worst;
  for (const auto& [name, tensor] : due) {
    const double size = size_of(name, due);
    const double error = relative_error(found.at(name), tensor, size);
    const double least = name == "loss" ? 4 * precision.rounding : precision.least_tolerance;
    const double tolerance = std::max(least, 4 * relative_error(rounded.at(name), tensor, size));
    const std::string finding =
        fmt::format("{} is off by {:.1e} of {:.1e}", name, error, tolerance);
    worst = std::max(worst, {error / tolerance, finding});
    if (error <= tolerance) continue;
    all_agree = false;
    std::cout << "  " << finding << '\n';
  }
  std::cout << fmt::format("{} {}; at worst, {}\n", all_agree ? "agrees:" : "DIFFERS:", title,
                           worst.second)
            << std::flush;
  return all_agree;
}

int check(const std::vector<std::string>& words) {
  const bool on_gpu = words.at(0) == "cuda";
  const std::int64_t batch = std::stoll(words.at(1));
  const std::unique_ptr<Device> cpu = make_cpu_device(static_cast<int>(given_cores().size()));
  int failures = 0;
  for (const models::Definition& model : models::catalog()) {
    if (words.size() > 2 && std::count(words.begin(), words.end(), model.name) == 0) continue;
    const std::int64_t rows = batch > 0 ? batch : model.workload.batch;
    const NamedTensors due = one_pass(model, rows, *cpu, 0);
    for (const Precision& precision : kPrecisions) {
      if (precision.tf32 && !on_gpu) continue;
      const NamedTensors rounded = one_pass(model, rows, *cpu, precision.rounding);
      for (const bool fused : {true, false}) {
        if (!fused && !(on_gpu && precision.bf16)) continue;
        const std::unique_ptr<Device> device =
            on_gpu ? open_gpu(0, {.tf32 = precision.tf32, .fused_kernels = fused})
                   : make_cpu_device(1);
        const std::string title = fmt::format("{} at {}{}, batch {}", model.name, precision.name,
                                              fused ? "" : " without fused kernels", rows);
        const NamedTensors found = one_pass(model, rows, *device, 0, precision.bf16);
        failures += agrees(title, found, precision, due, rounded) ? 0 : 1;
      }
    }
  }
  return failures > 0 ? 1 : 0;
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    return halay::test::check({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "model_conformance cpu|cuda BATCH [MODEL...]: " << error.what() << '\n';
    return 2;
  }
}

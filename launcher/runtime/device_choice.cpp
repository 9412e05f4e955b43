#include "launcher/runtime/device_choice.h"

#include <filesystem>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// Returns whether the user can expect a GPU: there is a driver, and the GPUs were not hidden on
/// purpose.
bool gpu_expected() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr) return *visible != '\0' && *visible != '-';
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored) ||
         std::filesystem::exists("/dev/dxg", ignored);  // WSL has this device instead.
}

}  // namespace

DeviceChoice open_device(const JobOptions& options, int local_rank, const Placement& placement) {
  DeviceChoice choice{.placement = placement, .advice = placement.advice};
  try {
    // Loading NVIDIA's libraries only to look for a GPU would cost a CPU rank 150 MiB.
    if (options.device == DeviceKind::kCuda ||
        (options.device == DeviceKind::kAuto && gpu_expected())) {
      choice.device = open_gpu(local_rank, options.gpu);
      return choice;
    }
    if (options.gpu.tf32) choice.advice = "--precision tf32 has no effect on a CPU";
  } catch (const Unavailable& reason) {
    if (options.device == DeviceKind::kCuda)
      throw InputError(fmt::format("--device cuda: {}", reason.what()));
    choice.advice = fmt::format("using the CPU of {}: {}", host_name(), reason.what());
  }
  choice.device = make_cpu_device(placement.threads);
  return choice;
}

DeviceChoice choose_device(const Session& session, const JobOptions& options) {
  const Placement placement = place_rank(session.world(), session.local_ranks(), options.threads);
  DeviceChoice choice;
  run_together(session.world(),
               [&] { choice = open_device(options, session.local_rank(), placement); });
  return choice;
}

void log_bfloat16(const Device& device) {
  const std::string instructions =
      device.memory() == Memory::kDevice ? "tensor cores" : bfloat16_instructions();
  if (!instructions.empty()) return log::info("products are in bfloat16, with " + instructions);
  log::warning(
      "this processor has no bfloat16 instructions, so --precision bf16 rounds in the same way but "
      "is no faster than fp32");
}

}  // namespace halay

#include "core/device/gpu.h"

namespace halay {

std::unique_ptr<Gpu> open_gpu(int local_rank, const GpuOptions& options) {
  const auto open =
      reinterpret_cast<decltype(&halay_open_gpu)>(module_symbol("cuda", "halay_open_gpu"));
  return std::unique_ptr<Gpu>(open(local_rank, options));
}

}  // namespace halay

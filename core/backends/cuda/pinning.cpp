#include "core/backends/cuda/pinning.h"

#include <cstdlib>

#include "core/backends/cuda/compile.h"
#include "core/base/module.h"
#include "core/base/text.h"

namespace halay::cuda {
namespace {

std::string why_no_gpu(cudaError_t status) {
  // CUDA also returns this status when there is no driver at all.
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("there is no NVIDIA driver, or it is too old for CUDA {}",
                       CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA cannot start: {}", cudaGetErrorString(status));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return "no GPU is visible";
  return fmt::format("no GPU is visible with CUDA_VISIBLE_DEVICES='{}'", visible);
}

std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int index = 0; index < 16; ++index) {
    if (index == 0 || (index >= 4 && index <= 10 && index % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[index]));
  }
  return text;
}

}  // namespace

void PinnedGpu::select() const { check(cudaSetDevice(number), "selecting a GPU"); }

PinnedGpu pin_gpu(int local_rank) {
  int count = 0;  // A failed call does not write the count.
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) throw Unavailable(why_no_gpu(status));

  const int number = local_rank % count;
  if (const cudaError_t refusal = cudaSetDevice(number); refusal != cudaSuccess) {
    throw Unavailable(
        fmt::format("GPU {} cannot be used: {}", number, cudaGetErrorString(refusal)));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, number), "reading a GPU's properties");
  if (10 * properties.major + properties.minor < 75) {
    throw Unavailable(fmt::format("GPU {} ({}) has compute capability {}.{}, but 7.5 is needed",
                                  number, properties.name, properties.major, properties.minor));
  }
  return {number, properties.name, uuid_text(properties.uuid)};
}

}  // namespace halay::cuda

// Usage: draw_crops FOLDER COUNT FILE. It writes COUNT random resized crops of 16 by 16 pixels.
#include <fstream>

#include "halay/halay.h"

int main(int /*argc*/, char** argv) {
  halay::Context job = halay::init();
  const halay::DataSplits data =
      halay::open_data(argv[1], {.image_size = 16, .validation_share = 0});
  halay::Loader loader(data.train, {.global_batch = 1}, job.world(), job.device(),
                       {.augmentation = {.resized_crop = true}});
  std::ofstream file(argv[3], std::ios::binary);
  for (const halay::Batch& batch : loader.steps({1, 1 + std::stoi(argv[2])})) {
    const halay::BufferView pixels = batch.tensors[0].values;
    file.write(reinterpret_cast<const char*>(pixels.data), pixels.bytes());
  }
  job.close();
}

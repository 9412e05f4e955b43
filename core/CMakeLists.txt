# What the collectives and the device modules need, without oneDNN.
halay_library(halay_base base
  base/checksum.cpp
  base/clock.cpp
  base/deadline.cpp
  base/environment.cpp
  base/files.cpp
  base/log.cpp
  base/module.cpp
  base/shape.cpp
  base/terminal.cpp
  base/text.cpp
  base/trace.cpp
  comm/agreement.cpp
  comm/collective.cpp
  comm/communicator.cpp
  comm/gradient_reducer.cpp
  comm/host_memory.cpp
  comm/staged_communicator.cpp
  device/device.cpp
  device/fusion.cpp
  device/gpu.cpp
  device/ops.cpp)
target_link_libraries(halay_base PRIVATE Threads::Threads spdlog::spdlog xxHash::xxHash ${CMAKE_DL_LIBS})

halay_library(halay_core core
  backends/cpu/batch_norm.cpp
  backends/cpu/convolution.cpp
  backends/cpu/cores.cpp
  backends/cpu/cpu_device.cpp
  backends/cpu/elementwise.cpp
  backends/cpu/fast/blocked_product.cpp
  backends/cpu/fast/patches.cpp
  backends/cpu/fast/product.cpp
  backends/cpu/fast/winograd_convolution.cpp
  backends/cpu/fast/winograd_transforms.cpp
  backends/cpu/fast/winograd_weight_gradient.cpp
  backends/cpu/matrix.cpp
  backends/cpu/pooling.cpp
  backends/cpu/primitive.cpp
  backends/cpu/reductions.cpp
  backends/cpu/softmax.cpp
  backends/cpu/threads.cpp
  data/dataset.cpp
  data/labels.cpp
  data/loader.cpp
  data/open.cpp
  data/readers/archive.cpp
  data/readers/array_samples.cpp
  data/readers/arrays.cpp
  data/readers/cifar.cpp
  data/readers/csv.cpp
  data/readers/idx.cpp
  data/readers/idx_folder.cpp
  data/readers/image_codec.cpp
  data/readers/image_files.cpp
  data/readers/image_folder.cpp
  data/readers/jpeg.cpp
  data/readers/npy.cpp
  data/readers/png.cpp
  data/readers/readers.cpp
  data/readers/table.cpp
  data/readers/text.cpp
  data/safetensors.cpp
  data/sampler.cpp
  data/schema.cpp
  data/toml_file.cpp
  data/unicode.cpp
  data/words.cpp
  graph/graph.cpp
  graph/layers/batch_norm.cpp
  graph/layers/elementwise.cpp
  graph/layers/linear.cpp
  graph/layers/lstm.cpp
  graph/layers/spatial.cpp
  graph/memory_planner.cpp
  graph/model.cpp
  graph/parameters.cpp
  graph/plan.cpp
  graph/program.cpp
  optim/distributed_optimizer.cpp
  optim/gradient_guard.cpp
  optim/optimizers.cpp
  optim/rate_schedule.cpp
  train/checkpoint.cpp
  train/evaluator.cpp
  train/generator.cpp
  train/metrics.cpp
  train/predictor.cpp
  train/progress.cpp
  train/replicas.cpp
  train/run_folder.cpp
  train/stop_signals.cpp
  train/time_split.cpp
  train/timeline.cpp
  train/trainer.cpp
  train/weights.cpp)
target_link_libraries(halay_core
  PUBLIC halay::base
  PRIVATE OpenMP::OpenMP_CXX Threads::Threads ZLIB::ZLIB hwy::hwy nlohmann_json::nlohmann_json
          oneDNN::oneDNN spdlog::spdlog JPEG::JPEG LibArchive::LibArchive PNG::PNG
          tomlplusplus::tomlplusplus utf8proc::utf8proc)

if(HALAY_CUDA_FOUND)
  add_subdirectory(backends/cuda)
endif()

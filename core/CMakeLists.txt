# What the collectives and the device modules need, without oneDNN.
halay_library(halay_base base
  base/checksum.cpp
  base/clock.cpp
  base/environment.cpp
  base/files.cpp
  base/log.cpp
  base/module.cpp
  base/shape.cpp
  base/terminal.cpp
  base/text.cpp
  comm/agreement.cpp
  comm/communicator.cpp
  comm/gradient_reducer.cpp
  device/device.cpp
  device/gpu.cpp
  device/ops.cpp)
target_link_libraries(halay_base PRIVATE spdlog::spdlog xxHash::xxHash ${CMAKE_DL_LIBS})

halay_library(halay_core core
  backends/cpu/batch_norm.cpp
  backends/cpu/convolution.cpp
  backends/cpu/cores.cpp
  backends/cpu/cpu_device.cpp
  backends/cpu/elementwise.cpp
  backends/cpu/matrix.cpp
  backends/cpu/pooling.cpp
  backends/cpu/primitive.cpp
  backends/cpu/reductions.cpp
  backends/cpu/softmax.cpp
  backends/cpu/threads.cpp
  data/dataset.cpp
  data/idx.cpp
  data/idx_folder.cpp
  data/loader.cpp
  data/open.cpp
  data/safetensors.cpp
  data/sampler.cpp
  graph/graph.cpp
  graph/layers/elementwise.cpp
  graph/layers/linear.cpp
  graph/layers/spatial.cpp
  graph/memory_planner.cpp
  graph/model.cpp
  graph/parameters.cpp
  graph/plan.cpp
  graph/program.cpp
  optim/distributed_optimizer.cpp
  optim/optimizers.cpp
  optim/rate_schedule.cpp
  train/checkpoint.cpp
  train/evaluator.cpp
  train/metrics.cpp
  train/progress.cpp
  train/run_folder.cpp
  train/trainer.cpp
  train/weights.cpp)
target_link_libraries(halay_core
  PUBLIC halay::base
  PRIVATE OpenMP::OpenMP_CXX Threads::Threads ZLIB::ZLIB hwy::hwy nlohmann_json::nlohmann_json
          oneDNN::oneDNN spdlog::spdlog)

if(HALAY_CUDA_FOUND)
  add_subdirectory(backends/cuda)
endif()

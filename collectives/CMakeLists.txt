halay_library(halay_collectives collectives
  device/gpu_communicator.cpp
  device/staged_communicator.cpp
  engine/engine.cpp
  engine/executor.cpp
  engine/reduce.cpp
  schedule/algorithms.cpp
  schedule/pipeline.cpp
  session.cpp
  transport/mpi_runtime.cpp
  transport/mpi_transport.cpp)
target_link_libraries(halay_collectives
  PUBLIC halay::base
  PRIVATE MPI::MPI_CXX Threads::Threads hwy::hwy spdlog::spdlog)

if(NCCL_FOUND)
  # The objects stand apart from the module, since the tests link them to stand-ins too.
  halay_objects(halay_nccl_host nccl/nccl_communicator.cpp nccl/nccl_link.cpp)
  target_link_libraries(halay_nccl_host PUBLIC halay::base spdlog::spdlog Threads::Threads)
  target_include_directories(halay_nccl_host SYSTEM PUBLIC
                             ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  halay_module(halay_nccl)
  target_link_libraries(halay_nccl PRIVATE halay_nccl_host NCCL::NCCL)
endif()

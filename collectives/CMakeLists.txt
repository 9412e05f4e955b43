halay_library(halay_collectives collectives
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

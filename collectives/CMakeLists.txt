# These sources need no MPI. The tests rebuild them under sanitizers, and the simulator links them.
set(engine_sources
  engine/codec.cpp
  engine/engine.cpp
  engine/executor.cpp
  engine/handshake.cpp
  engine/reduce.cpp
  engine/runner.cpp
  engine/signature.cpp
  engine/stall_probe.cpp
  engine/stall_timer.cpp
  engine/widening.cpp
  schedule/algorithms.cpp
  schedule/pipeline.cpp
  schedule/route.cpp
  shared/shared_executor.cpp)
list(TRANSFORM engine_sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
add_library(halay_engine_sources INTERFACE)
target_sources(halay_engine_sources INTERFACE ${engine_sources})
target_compile_options(halay_engine_sources INTERFACE -fopenmp-simd)
target_link_libraries(halay_engine_sources INTERFACE halay::base Threads::Threads hwy::hwy spdlog::spdlog)

add_library(halay_engine STATIC)
halay_configure(halay_engine)
set_target_properties(halay_engine PROPERTIES POSITION_INDEPENDENT_CODE ON
                      ARCHIVE_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
target_link_libraries(halay_engine PRIVATE halay_engine_sources)

halay_library(halay_collectives collectives
  device/gpu_communicator.cpp
  launch_kind.cpp
  session.cpp
  transport/mpi_messages.cpp
  transport/mpi_network.cpp
  transport/mpi_runtime.cpp
  transport/mpi_transport.cpp
  transport/mpi_window.cpp)
target_link_libraries(halay_collectives PUBLIC halay::base PRIVATE halay_engine MPI::MPI_CXX spdlog::spdlog
                      ${CMAKE_DL_LIBS})

# This library matches operations by name for the Python package. The trainer does not link it.
add_library(halay_named STATIC EXCLUDE_FROM_ALL
  named/adasum.cpp
  named/device_pool.cpp
  named/header_codec.cpp
  named/mailbox.cpp
  named/negotiator.cpp
  named/request_executor.cpp
  named/request_table.cpp
  named/shared_gpu.cpp)
halay_configure(halay_named)
set_target_properties(halay_named PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(halay_named PUBLIC halay::collectives
                      PRIVATE Threads::Threads nlohmann_json::nlohmann_json spdlog::spdlog)

if(NCCL_FOUND)
  # The objects are a separate target, since the tests also link them to a stand-in for NCCL.
  halay_objects(halay_nccl_host nccl/bfloat16_wire.cpp nccl/nccl_communicator.cpp nccl/rank_order_sum.cpp
                nccl/nccl_link.cpp nccl/stall_inquiry.cpp)
  target_link_libraries(halay_nccl_host PUBLIC halay::base spdlog::spdlog Threads::Threads)
  target_include_directories(halay_nccl_host SYSTEM PUBLIC
                             ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  halay_module(halay_nccl)
  target_link_libraries(halay_nccl PRIVATE halay_nccl_host NCCL::NCCL)
endif()

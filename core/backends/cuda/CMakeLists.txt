# The host code is a separate object library, because the tests also link it to the stand-ins.
halay_objects(halay_cuda_host
  captured_graph.cpp
  compile.cpp
  cublas_lt.cpp
  cuda_device.cpp
  cudnn_batch_norm.cpp
  cudnn_convolution.cpp
  kernel_launch.cpp
  launch_collector.cpp
  libraries.cpp
  matrix.cpp
  matrix_bfloat16.cpp
  max_pool.cpp
  op_calls.cpp
  pinning.cpp)
target_link_libraries(halay_cuda_host PUBLIC halay::base spdlog::spdlog)
target_include_directories(halay_cuda_host SYSTEM PUBLIC
                           ${cuDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})

if(HALAY_CUDNN_GRAPHS_FOUND)
  target_sources(halay_cuda_host PRIVATE
                 cudnn_graph_calls.cpp cudnn_graph_plans.cpp cudnn_graphs.cpp cudnn_plan.cpp)
  # The front end only plans and launches, so optimising it would just slow the build. Its names are
  # hidden, because PyTorch brings another version of it into the same process.
  set_source_files_properties(cudnn_plan.cpp PROPERTIES COMPILE_OPTIONS
                              "-Og;-fvisibility=hidden;-isystem${cuDNNFrontend_INCLUDE_DIR}")
else()
  target_sources(halay_cuda_host PRIVATE no_cudnn_graphs.cpp)
endif()

set(kernels add_up.cu attention.cu attention_gradient.cu copy_matrix.cu embedding.cu flat.cu
            images.cu layer_norm.cu losses.cu max_pool_kernels.cu non_finite.cu reductions.cu
            rotary.cu)
list(TRANSFORM kernels PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_target_properties(halay_cuda_host PROPERTIES HALAY_KERNELS "${kernels}")

# CMake 3.25 does not know nvcc's flag for C++20, so this target must not request cxx_std_20.
add_library(halay_cuda_kernels OBJECT ${kernels})
set_target_properties(halay_cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CUDA_EXTENSIONS "${CMAKE_CUDA_EXTENSIONS_DEFAULT}")
target_include_directories(halay_cuda_kernels PRIVATE
                           "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/core/include")
# These flags make the GPU round as the CPU does: no fused multiply-add, and denormals are zero.
target_compile_options(halay_cuda_kernels PRIVATE
  -std=c++20 --expt-relaxed-constexpr --fmad=false --ftz=true
  $<$<BOOL:${HALAY_WARNINGS_AS_ERRORS}>:--Werror=all-warnings>)
if(HALAY_CUDA_FROM_SM_80)
  target_compile_options(halay_cuda_kernels PRIVATE
                         "--generate-code=arch=compute_80,code=[${HALAY_CUDA_FROM_SM_80}]")
endif()
if(HALAY_BUILD_TESTS)
  # The tests read ptxas's report and the embedded PTX, and so compile nothing again.
  target_compile_options(halay_cuda_kernels PRIVATE -Xptxas=-v --no-compress)
  set_property(TARGET halay_cuda_kernels PROPERTY CUDA_COMPILER_LAUNCHER
               sh "${PROJECT_SOURCE_DIR}/scripts/cmake/keep_ptxas_report.sh"
               ${CMAKE_CUDA_COMPILER_LAUNCHER})
endif()

halay_module(halay_cuda $<TARGET_OBJECTS:halay_cuda_kernels>)
target_link_libraries(halay_cuda PRIVATE
                      halay_cuda_host cuDNN::cuDNN CUDA::cublas CUDA::cublasLt CUDA::cudart_static)
if(HALAY_CUDNN_GRAPHS_FOUND)
  target_link_libraries(halay_cuda PRIVATE CUDA::nvrtc)
endif()

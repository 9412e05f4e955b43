# This file builds the C++ tests. The tests in program/ run under pytest, and scripts/test runs both.
find_package(Catch2 REQUIRED)

add_library(halay_test_runner STATIC support/runner.cpp)
halay_configure(halay_test_runner)
target_link_libraries(halay_test_runner PUBLIC Catch2::Catch2 spdlog::spdlog)
# Catch2's macros take minutes to optimise, and gain nothing by it.
target_compile_options(halay_test_runner PUBLIC -O1)

set(rank_support collectives/exercise.cpp support/thread_ranks.cpp)
add_library(halay_test_support STATIC ${rank_support})
halay_configure(halay_test_support)
target_link_libraries(halay_test_support PUBLIC halay::halay halay_test_runner)

function(halay_test_program target)
  halay_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE halay_test_support)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

# halay_test(NAME [SLOW] [NEVER_SKIPPED] [RANKS N] [ENVIRONMENT A=B...] COMMAND TARGET ARGUMENT...)
function(halay_test name)
  cmake_parse_arguments(test "SLOW;NEVER_SKIPPED" "RANKS" "COMMAND;ENVIRONMENT" ${ARGN})
  list(POP_FRONT test_COMMAND target)
  if(test_RANKS)
    set(launcher "${MPIEXEC_EXECUTABLE}" --oversubscribe --bind-to none -np ${test_RANKS})
    list(APPEND test_ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
         OMPI_MCA_mpi_yield_when_idle=1)
  endif()
  add_test(NAME ${name} COMMAND ${launcher} "$<TARGET_FILE:${target}>" ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
                       ENVIRONMENT "OMP_WAIT_POLICY=passive;${test_ENVIRONMENT}")
  if(NOT test_NEVER_SKIPPED)
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
  if(test_SLOW)
    set_tests_properties(${name} PROPERTIES LABELS slow)
  endif()
endfunction()

set(engine_tests collectives/compression_test.cpp collectives/engine_test.cpp)
halay_test_program(unit_tests
  ${engine_tests}
  collectives/checker.cpp
  collectives/header_codec_test.cpp
  collectives/order_test.cpp
  collectives/schedule_properties_test.cpp
  collectives/schedule_test.cpp
  collectives/stall_inquiry_test.cpp
  core/agreement_test.cpp
  core/base_test.cpp
  core/control_groups_test.cpp
  core/cores_test.cpp
  core/cpu_signals_test.cpp
  core/folds_test.cpp
  core/graph_test.cpp
  core/hold_out_test.cpp
  core/optim_test.cpp
  core/parsers_test.cpp
  core/plan_test.cpp
  core/safetensors_test.cpp
  core/sampler_properties_test.cpp
  core/sampling_test.cpp
  core/sharding_test.cpp
  core/task_test.cpp
  core/tokenizer_test.cpp
  core/trainer_test.cpp
  core/uneven_ranks_test.cpp
  fuzz/parsers.cpp
  support/main.cpp
  ../collectives/named/header_codec.cpp
  ../collectives/nccl/stall_inquiry.cpp)
target_link_libraries(unit_tests PRIVATE nlohmann_json::nlohmann_json)
halay_test(unit COMMAND unit_tests)

if(HALAY_SANITIZER_TESTS)
  foreach(sanitizers thread address,undefined)
    string(REPLACE "," "_" name ${sanitizers})
    halay_executable(engine_${name} ${engine_tests} ${rank_support} support/main.cpp)
    target_link_libraries(engine_${name} PRIVATE halay_engine_sources halay_test_runner)
    target_compile_options(engine_${name} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all)
    target_compile_definitions(engine_${name} PRIVATE HWY_COMPILE_ONLY_STATIC)
    target_link_options(engine_${name} PRIVATE -fsanitize=${sanitizers})
    # Without compile commands of their own, these sources go through clang-tidy only once.
    set_target_properties(engine_${name} PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" EXPORT_COMPILE_COMMANDS OFF)
    # Older sanitizers crash under the address randomisation of newer kernels.
    add_test(NAME engine.${name} COMMAND setarch -R "$<TARGET_FILE:engine_${name}>")
    set_tests_properties(engine.${name} PROPERTIES LABELS slow TIMEOUT 600)
  endforeach()
endif()

halay_test_program(conformance
  conformance/batch_norm_test.cpp
  conformance/bfloat16_test.cpp
  conformance/elementwise_test.cpp
  conformance/language_model_test.cpp
  conformance/gradient_check_test.cpp
  conformance/graph_shapes_test.cpp
  conformance/main.cpp
  conformance/matrix_test.cpp
  conformance/reference.cpp
  conformance/reference_batch_norm.cpp
  conformance/reference_sequence.cpp
  conformance/reference_spatial.cpp
  conformance/reference_transformer.cpp
  conformance/reference_updates.cpp
  conformance/sequence_test.cpp
  conformance/spatial_test.cpp
  conformance/storage_test.cpp
  conformance/transformer_ops_test.cpp
  conformance/trial.cpp
  conformance/updates_test.cpp)
target_link_libraries(conformance PRIVATE hwy::hwy)
halay_test(conformance.cpu COMMAND conformance cpu)
halay_test(conformance.gpu COMMAND conformance cuda)
halay_test(conformance.cpu_bf16 COMMAND conformance cpu-bf16 [products],[blocks])
halay_test(conformance.gpu_tf32 COMMAND conformance cuda-tf32 [products])
halay_test(conformance.gpu_bf16 COMMAND conformance cuda-bf16)

halay_test_program(model_conformance conformance/models.cpp)

halay_test_program(mpi_tests collectives/mpi_test.cpp)
target_link_libraries(mpi_tests PRIVATE MPI::MPI_CXX)
halay_test(mpi.3_ranks RANKS 3 COMMAND mpi_tests)
foreach(ranks 1 2 5 8)
  halay_test(mpi.${ranks}_ranks SLOW RANKS ${ranks} COMMAND mpi_tests)
endforeach()
halay_test(mpi.over_2^31_elements SLOW RANKS 3 COMMAND mpi_tests [huge])

halay_test_program(gpu_batches program/gpu_batches.cpp)
halay_test_program(gpu_steps program/gpu_steps.cpp)
halay_test_program(tasks program/tasks.cpp)
halay_test_program(draw_crops program/draw_crops.cpp)
halay_test_program(language_task program/language_task.cpp)

halay_test_program(inject_fault faults/inject_fault.cpp)
halay_test_program(lose_rank faults/lose_rank.cpp)
halay_module(no_locks faults/no_locks.cpp)
target_link_libraries(no_locks PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(no_locks PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

halay_test_program(gpu_collectives collectives/gpu_test.cpp)
halay_test(collectives.gpu RANKS 2 COMMAND gpu_collectives)

if(HALAY_CUDNN_GRAPHS_FOUND)
  add_subdirectory(cudnn)
else()
  add_test(NAME cudnn_graphs COMMAND sh -c "echo 'skipped: needs the front end of cuDNN'; exit 77")
  set_tests_properties(cudnn_graphs PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(HALAY_CUDA_FOUND AND NCCL_FOUND)
  add_subdirectory(stand_ins)
else()
  add_test(NAME stand_ins COMMAND sh -c "echo 'skipped: needs CUDA, cuDNN and NCCL'; exit 77")
  set_tests_properties(stand_ins PROPERTIES SKIP_RETURN_CODE 77)
endif()

# These benchmarks are built only on request.
halay_executable(batch_norm_cost EXCLUDE_FROM_ALL ../scripts/batch_norm_cost.cpp)
target_link_libraries(batch_norm_cost PRIVATE halay::halay)
halay_executable(slice_sum_cost EXCLUDE_FROM_ALL ../scripts/slice_sum_cost.cpp)
target_link_libraries(slice_sum_cost PRIVATE halay::base)
halay_executable(multiply_add_peak EXCLUDE_FROM_ALL ../scripts/multiply_add_peak.cpp)
target_link_libraries(multiply_add_peak PRIVATE hwy::hwy)

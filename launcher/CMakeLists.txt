halay_library(halay halay
  runtime/context.cpp
  runtime/device_choice.cpp
  runtime/load_model.cpp
  runtime/saved_model.cpp)
target_link_libraries(halay PUBLIC halay::collectives halay::core halay::models
                            PRIVATE spdlog::spdlog)

# The program and the Python package both train by these settings.
halay_objects(halay_training
  runtime/fine_tuning.cpp
  runtime/job_options.cpp
  runtime/memory_need.cpp
  runtime/output_paths.cpp
  runtime/print.cpp
  runtime/sharding_choice.cpp
  runtime/text_samples.cpp
  runtime/timeline_callback.cpp
  runtime/training_parts.cpp
  runtime/training_run.cpp
  settings/conflicts.cpp
  settings/flags.cpp
  settings/model_choice.cpp
  settings/run_settings.cpp
  settings/setting_list.cpp
  settings/settings.cpp
  settings/sync_choice.cpp)
target_link_libraries(halay_training PUBLIC halay::halay nlohmann_json::nlohmann_json spdlog::spdlog)

halay_executable(halay_program
  cli/bench_allreduce.cpp
  cli/bench_train.cpp
  cli/command_line.cpp
  cli/completion.cpp
  cli/doctor.cpp
  cli/eval.cpp
  cli/export.cpp
  cli/generate.cpp
  cli/horovodrun_config.cpp
  cli/horovodrun_flags.cpp
  cli/main.cpp
  cli/predict.cpp
  cli/report.cpp
  cli/run.cpp
  cli/search.cpp
  cli/status.cpp
  cli/tokenize.cpp
  cli/train.cpp
  doctor/checking_device.cpp
  doctor/collective_check.cpp
  doctor/layer_names.cpp
  doctor/model_check.cpp
  doctor/model_report.cpp
  doctor/op_comparison.cpp
  doctor/op_description.cpp
  doctor/op_tensors.cpp
  report/axis.cpp
  report/chart.cpp
  report/comparison.cpp
  report/curve.cpp
  report/details.cpp
  report/folders.cpp
  report/html.cpp
  report/json_files.cpp
  report/leaderboard.cpp
  report/page.cpp
  report/plot.cpp
  report/run_record.cpp
  report/run_status.cpp
  report/search_charts.cpp
  report/search_record.cpp
  runtime/random_workload.cpp
  runtime/trained_model.cpp
  search/asynchronous_scheduler.cpp
  search/command_launch.cpp
  search/command_run.cpp
  search/command_trials.cpp
  search/coordinator.cpp
  search/dispatch.cpp
  search/halving_scheduler.cpp
  search/journal.cpp
  search/leaderboard.cpp
  search/model_trials.cpp
  search/packed_folder.cpp
  search/scheduler.cpp
  search/score_lines.cpp
  search/search.cpp
  search/search_flags.cpp
  search/space.cpp
  search/space_file.cpp
  search/standings.cpp
  search/study.cpp
  search/task.cpp
  search/tpe.cpp
  search/trial_folders.cpp
  search/trial_processes.cpp
  search/trial_trainer.cpp
  search/winner.cpp
  settings/config_file.cpp
  supervisor/attempt.cpp
  supervisor/host_pool.cpp
  supervisor/hosts.cpp
  supervisor/job_history.cpp
  supervisor/job_hosts.cpp
  supervisor/launch.cpp
  supervisor/process.cpp
  supervisor/rank_events.cpp
  supervisor/rank_script.cpp
  supervisor/rank_variables.cpp
  supervisor/supervisor.cpp)
set_target_properties(halay_program PROPERTIES OUTPUT_NAME halay)
# `halay run --as-horovod` finds its Python package by this path, in the build tree as when installed.
file(RELATIVE_PATH as_horovod "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_DATADIR}/halay/as-horovod")
configure_file(python/as-horovod/horovod/__init__.py
               "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${as_horovod}/horovod/__init__.py" COPYONLY)
set_property(SOURCE supervisor/rank_variables.cpp PROPERTY COMPILE_DEFINITIONS HALAY_AS_HOROVOD="${as_horovod}")
target_compile_definitions(halay_program PRIVATE HALAY_VERSION="${PROJECT_VERSION}")
target_link_libraries(halay_program PRIVATE halay_training cxxopts::cxxopts
                      tomlplusplus::tomlplusplus ${YAML_CPP_LIBRARIES})
foreach(target halay_program halay_training)
  # This code is not on a training step's hot path, and full optimisation would double its build time.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  halay_precompile_headers(${target})
endforeach()
foreach(module halay_cuda halay_hdf5 halay_nccl halay_parquet)
  if(TARGET ${module})
    add_dependencies(halay_program ${module})
  endif()
endforeach()

halay_library(halay halay context.cpp device_choice.cpp)
target_link_libraries(halay PUBLIC halay::collectives halay::core halay::models
                            PRIVATE spdlog::spdlog)

halay_executable(halay_program
  cli/bench_allreduce.cpp
  cli/bench_train.cpp
  cli/command_line.cpp
  cli/completion.cpp
  cli/config_file.cpp
  cli/default_settings.cpp
  cli/doctor.cpp
  cli/eval.cpp
  cli/flags.cpp
  cli/generate.cpp
  cli/job_flags.cpp
  cli/learner.cpp
  cli/main.cpp
  cli/memory_need.cpp
  cli/model_flags.cpp
  cli/output_paths.cpp
  cli/predict.cpp
  cli/report/axis.cpp
  cli/report/chart.cpp
  cli/report/comparison.cpp
  cli/report/curve.cpp
  cli/report/details.cpp
  cli/report/html.cpp
  cli/report/json_files.cpp
  cli/report/leaderboard.cpp
  cli/report/page.cpp
  cli/report/report.cpp
  cli/report/run_record.cpp
  cli/report/search_record.cpp
  cli/run.cpp
  cli/run_settings.cpp
  cli/search/dispatch.cpp
  cli/search/journal.cpp
  cli/search/leaderboard.cpp
  cli/search/search.cpp
  cli/search/search_flags.cpp
  cli/search/space.cpp
  cli/search/space_file.cpp
  cli/search/study.cpp
  cli/search/tournament.cpp
  cli/search/trials.cpp
  cli/search/winner.cpp
  cli/start_log.cpp
  cli/text_samples.cpp
  cli/train.cpp
  cli/train_flags.cpp
  cli/trained_model.cpp
  supervisor/attempt.cpp
  supervisor/host_pool.cpp
  supervisor/hosts.cpp
  supervisor/job_memory.cpp
  supervisor/launch.cpp
  supervisor/process.cpp
  supervisor/rank_script.cpp
  supervisor/supervisor.cpp)
set_target_properties(halay_program PROPERTIES OUTPUT_NAME halay)
target_compile_definitions(halay_program PRIVATE HALAY_VERSION="${PROJECT_VERSION}")
target_link_libraries(halay_program PRIVATE halay::halay cxxopts::cxxopts
                      nlohmann_json::nlohmann_json spdlog::spdlog tomlplusplus::tomlplusplus)
# Nothing here is in a step, and optimising it fully would double its build time.
target_compile_options(halay_program PRIVATE $<$<CONFIG:Release>:-O1>)
foreach(module halay_cuda halay_nccl)
  if(TARGET ${module})
    add_dependencies(halay_program ${module})
  endif()
endforeach()

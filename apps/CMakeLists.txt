# The commit is looked up at every build; the file, and so the build, changes only when it does.
set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
set(write_version ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} -DSOURCE_DIR=${PROJECT_SOURCE_DIR}
    -DOUTPUT=${version_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/version.cmake)
execute_process(COMMAND ${write_version})
add_custom_target(lathe_version COMMAND ${write_version} BYPRODUCTS ${version_source} COMMENT "Looking up the commit")

lathe_library(apps
  doctor.cpp eval.cpp export.cpp plan.cpp report.cpp sample.cpp sweep.cpp train.cpp
  bench_optim.cpp bench_step.cpp bench/ceilings.cpp bench/optimizer_bench.cpp bench/step_profile.cpp bench/timing.cpp
  optim_list.cpp optim_replay.cpp bench/fast_path_gains.cpp bench/step_report.cpp train/trace.cpp
  ranks.cpp saved_run.cpp self_check.cpp terminal.cpp ${version_source}
  train/branch.cpp train/config.cpp train/config_file.cpp train/event_file.cpp train/init_from.cpp train/loop.cpp
  train/memory.cpp train/metrics.cpp train/progress.cpp train/resume.cpp train/run_data.cpp train/run_folder.cpp
  train/signals.cpp train/starting_point.cpp train/step_log.cpp train/stop.cpp train/summary.cpp
  train/curves.cpp train/place.cpp train/requeue.cpp train/stop_file.cpp train/tokenizer_match.cpp
  train/validation.cpp)
foreach(folder data report sweep)
  add_subdirectory(${folder})
endforeach()
add_dependencies(lathe_apps lathe_version)
target_link_libraries(lathe_apps PUBLIC lathe::model lathe::dist lathe::data
                      PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

# main() is a library too, so that another program can be the whole command with rules of its own.
lathe_library(main main.cpp)
target_link_libraries(lathe_main PUBLIC lathe::apps PRIVATE $<BUILD_INTERFACE:CLI11::CLI11> fmt::fmt)
add_executable(lathe $<TARGET_OBJECTS:lathe_main>)
target_link_libraries(lathe PRIVATE lathe::main)

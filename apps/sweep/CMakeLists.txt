target_sources(lathe_apps PRIVATE
  arm.cpp axis.cpp config.cpp dry_run.cpp outcome.cpp planner.cpp process.cpp record.cpp runner.cpp search.cpp
  slots.cpp trial_process.cpp)

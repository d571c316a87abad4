target_sources(lathe_apps PRIVATE command.cpp report.cpp)

target_sources(lathe_apps PRIVATE fetch.cpp inspect.cpp prepare.cpp)

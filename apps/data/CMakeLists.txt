target_sources(lathe_apps PRIVATE display.cpp fetch.cpp inspect.cpp prepare.cpp)

lathe_glob(sources . element matrix modifiers state)
lathe_library(optim ${sources})

# A new rule is a file in rules/ and a line in catalog.cpp.
lathe_glob(rules rules)
lathe_portable_sources(lathe_optim ${rules} state/storage.cpp element/sums.cpp matrix/batch.cpp
                       matrix/kron_factor.cpp matrix/newton_schulz.cpp matrix/selection.cpp)
lathe_portable_sources(lathe_optim evaluation.cpp modifiers/modified_pass.cpp modifiers/scale_chunks.cpp
                       modifiers/weight_ema.cpp)

target_link_libraries(lathe_optim PUBLIC lathe::runtime)

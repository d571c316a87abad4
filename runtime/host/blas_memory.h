// OpenBLAS maps a buffer of up to 128 MiB for each thread that is in it. If a limit such as `ulimit -v` refuses that,
// it tries again without end.
#pragma once

#include <cstdint>

namespace lathe {

// Call this before that many threads enter the library. Under a limit it has the buffers mapped now, or throws
// OutOfMemory.
void reserve_blas_memory(int64_t threads);

// The library also starts a thread for each core as it loads, and we use none of them. Under a limit, this starts the
// program again without them.
void restart_without_blas_threads(char** argv);

}  // namespace lathe

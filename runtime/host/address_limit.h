// Under a limit such as `ulimit -v`, two libraries fail badly, and these functions throw a clear error first. OpenBLAS
// maps a buffer of up to 128 MiB for each thread that calls it, and retries forever if that fails. oneDNN crashes if it
// has no room for the code that it generates.
#pragma once

#include <cstdint>

namespace lathe {

// Call this before that many threads enter OpenBLAS. Under a limit it maps their buffers now, or throws OutOfMemory.
void reserve_blas_memory(int64_t threads);

// Call this before that many threads enter oneDNN. Under a limit that is nearly reached, it throws OutOfMemory.
void require_room_for_onednn(int64_t threads);

// OpenBLAS also starts a thread for each core as it loads, and we use none of them. Under a limit, this restarts the
// program without those threads, and keeps malloc from reserving 64 MiB for each of ours.
void fit_to_address_limit(char** argv);

}  // namespace lathe

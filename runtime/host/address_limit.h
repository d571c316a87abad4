// Turns a limit such as `ulimit -v` into a refusal, where a library would not. OpenBLAS maps a buffer of up to 128 MiB
// for each thread that is in it, and if that is refused, tries again without end. oneDNN crashes if it finds no room
// for the code that it generates.
#pragma once

#include <cstdint>

namespace lathe {

// Call this before that many threads enter OpenBLAS. Under a limit it has the buffers mapped now, or throws
// OutOfMemory.
void reserve_blas_memory(int64_t threads);

// Call this before that many threads enter oneDNN. Under a limit that is nearly reached, it throws OutOfMemory.
void require_room_for_onednn(int64_t threads);

// OpenBLAS also starts a thread for each core as it loads, and we use none of them. Under a limit, this starts the
// program again without them, and keeps malloc from reserving 64 MiB for each of our own.
void fit_to_address_limit(char** argv);

}  // namespace lathe

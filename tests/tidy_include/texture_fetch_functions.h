// Clang 19 includes this header in every CUDA source, and CUDA 13 no longer has it.
#pragma once

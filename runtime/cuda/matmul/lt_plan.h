// A matmul in cuBLASLt's terms, and the library's algorithms for it.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/driver/imports.h"
#include "runtime/tensor.h"

namespace lathe::cuda {

inline const BlasLt& lt() { return imported<BlasLt>(); }

// A matrix, or a batch of them, as the library sees it in memory: before any transposition.
struct Stored {
  cudaDataType type;
  cublasOperation_t operation;
  int64_t rows;
  int64_t cols;
  int64_t pitch;
  int64_t batch_stride;
  uint32_t alignment;

  auto operator<=>(const Stored&) const = default;
};

// The blocks of fp8 factors. Those of the library's b are always 128 elements of one line.
enum class Scaling : uint8_t { none, a_in_lines, a_in_squares };

// All that the choice of an algorithm depends on.
struct Problem {
  Stored a, b, c, d;  // the library's names: d = alpha a b + beta c
  int32_t batch;
  cublasComputeType_t arithmetic;
  cublasLtEpilogue_t epilogue;
  uint32_t vector_alignment;
  uint32_t aux_alignment;
  Scaling scaling;

  auto operator<=>(const Problem&) const = default;
};

// What a matmul has besides its matrices, in the library's terms.
struct LtExtras {
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* vector = nullptr;  // a bias
  const void* aux = nullptr;     // GELU's input, laid out like d
  Scaling scaling = Scaling::none;
  const void* a_scales = nullptr;
  const void* b_scales = nullptr;
};

// The largest power of two, up to the 256 that the library assumes, that divides the address and the offset.
uint32_t alignment_of(const void* address, int64_t offset = 0);

Stored stored(const Tensor& x);

struct Destroy {
  void operator()(cublasLtMatmulDesc_t object) const;
  void operator()(cublasLtMatrixLayout_t object) const;
  void operator()(cublasLtMatmulPreference_t object) const;
};
using Operation = std::unique_ptr<cublasLtMatmulDescOpaque_t, Destroy>;
using Layout = std::unique_ptr<cublasLtMatrixLayoutOpaque_t, Destroy>;

struct LtPlan {
  Operation operation;
  Layout a, b, c, d;
  std::vector<cublasLtMatmulAlgo_t> algorithms{};  // in the heuristic's order; the library may have none
};

LtPlan make_lt_plan(cublasLtHandle_t handle, const Problem& problem, const LtExtras& extras, uint64_t workspace_bytes,
                    int most_algorithms);

// Gives the operation the addresses of its extras.
void point_at(const Operation& operation, const LtExtras& extras);

// "65536 x 768 x 3072 (NT), bf16 to bf16, bias", with our a and b. Problems that differ have different texts.
std::string describe(const Problem& problem);
// "algorithm 66, tile 23, stages 35, split 1", in the library's numbers.
std::string describe(const cublasLtMatmulAlgo_t& algorithm);

}  // namespace lathe::cuda

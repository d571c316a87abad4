#include "runtime/cuda/matmul/lt_plan.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>

namespace lathe::cuda {
namespace {

using Preference = std::unique_ptr<cublasLtMatmulPreferenceOpaque_t, Destroy>;

// The library checks each attribute's size, so callers name the type.
template <class T>
void set(const Operation& object, cublasLtMatmulDescAttributes_t attribute, T value) {
  check(lt().cublasLtMatmulDescSetAttribute(object.get(), attribute, static_cast<const void*>(&value), sizeof(T)),
        "describing a matmul");
}

template <class T>
void set(const Layout& object, cublasLtMatrixLayoutAttribute_t attribute, T value) {
  check(lt().cublasLtMatrixLayoutSetAttribute(object.get(), attribute, &value, sizeof(T)), "describing a matrix");
}

template <class T>
void set(const Preference& object, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  check(lt().cublasLtMatmulPreferenceSetAttribute(object.get(), attribute, &value, sizeof(T)), "stating a preference");
}

Layout layout_of(const Stored& matrix, int32_t batch) {
  cublasLtMatrixLayout_t created = nullptr;
  check(lt().cublasLtMatrixLayoutCreate(&created, matrix.type, matrix.rows, matrix.cols, matrix.pitch),
        "describing a matrix");
  Layout layout(created);
  set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

void set_scale_modes([[maybe_unused]] const Operation& operation, [[maybe_unused]] Scaling scaling) {
#if CUBLAS_VERSION >= 120900
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
               scaling == Scaling::a_in_squares ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F
                                                : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
#else
  throw std::runtime_error("fp8 with block scales needs a build with CUDA 12.9 or newer");
#endif
}

Operation operation_of(const Problem& problem, const LtExtras& extras) {
  cublasLtMatmulDesc_t created = nullptr;
  check(lt().cublasLtMatmulDescCreate(&created, problem.arithmetic, CUDA_R_32F), "describing a matmul");
  Operation operation(created);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, problem.a.operation);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, problem.b.operation);
  set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
  if (extras.aux != nullptr) set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.d.pitch);
  if (problem.scaling != Scaling::none) set_scale_modes(operation, problem.scaling);
  point_at(operation, extras);  // the heuristic reads their alignment
  return operation;
}

Preference preference_of(const Problem& problem, uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t created = nullptr;
  check(lt().cublasLtMatmulPreferenceCreate(&created), "stating a preference");
  Preference preference(created);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // Where the sum over k is split, its parts stay in fp32.
  const uint32_t schemes =
      problem.d.type == CUDA_R_32F ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);
  return preference;
}

cudaDataType type_of(const Tensor& x) {
  if (x.dtype() == DType::u8) return CUDA_R_8F_E4M3;
  return x.dtype() == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
}

const char* type_name(const Stored& matrix) {
  if (matrix.type == CUDA_R_8F_E4M3) return "fp8";
  return matrix.type == CUDA_R_32F ? "fp32" : "bf16";
}

// Describes a matrix's strides and alignment. The text is empty if the matrix is dense and fully aligned.
std::string describe_layout(const char* name, const Stored& matrix, int32_t batch) {
  const bool is_dense = matrix.pitch == matrix.rows && (batch == 1 || matrix.batch_stride == matrix.rows * matrix.cols);
  return (is_dense ? "" : fmt::format(", {} strides {} {}", name, matrix.batch_stride, matrix.pitch)) +
         (matrix.alignment == 256 ? "" : fmt::format(", {} aligned to {}", name, matrix.alignment));
}

}  // namespace

uint32_t alignment_of(const void* address, int64_t offset) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(address) | static_cast<uint64_t>(offset) | 256U;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

Stored stored(const Tensor& x) {
  // A single column has strides of 1 in both directions, and counts as row-major.
  const bool row_major = x.stride(-1) == 1 && x.stride(-2) >= x.size(-1);
  const int along = row_major ? -1 : -2;
  const int across = row_major ? -2 : -1;
  const int64_t batch_stride = x.dims() == 3 && x.size(0) > 1 ? x.stride(0) : 0;
  return {.type = type_of(x),
          .operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T,
          .rows = x.size(along),
          .cols = x.size(across),
          .pitch = x.stride(across),
          .batch_stride = batch_stride,
          .alignment = alignment_of(x.raw(), batch_stride * size_of(x.dtype()))};
}

void Destroy::operator()(cublasLtMatmulDesc_t object) const { lt().cublasLtMatmulDescDestroy(object); }
void Destroy::operator()(cublasLtMatrixLayout_t object) const { lt().cublasLtMatrixLayoutDestroy(object); }
void Destroy::operator()(cublasLtMatmulPreference_t object) const { lt().cublasLtMatmulPreferenceDestroy(object); }

void point_at(const Operation& operation, const LtExtras& extras) {
  if (extras.vector != nullptr) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, extras.vector);
  if (extras.aux != nullptr) set<const void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, extras.aux);
  if (extras.scaling == Scaling::none) return;
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, extras.a_scales);
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, extras.b_scales);
}

LtPlan make_lt_plan(cublasLtHandle_t handle, const Problem& problem, const LtExtras& extras, uint64_t workspace_bytes,
                    int most_algorithms) {
  LtPlan plan{operation_of(problem, extras), layout_of(problem.a, problem.batch), layout_of(problem.b, problem.batch),
              layout_of(problem.c, problem.batch), layout_of(problem.d, problem.batch)};
  std::vector<cublasLtMatmulHeuristicResult_t> answers(most_algorithms);
  int found = 0;
  const cublasStatus_t status = lt().cublasLtMatmulAlgoGetHeuristic(
      handle, plan.operation.get(), plan.a.get(), plan.b.get(), plan.c.get(), plan.d.get(),
      preference_of(problem, workspace_bytes).get(), most_algorithms, answers.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return plan;
  check(status, "choosing an algorithm");
  for (int i = 0; i < found; ++i) {
    if (answers[i].state == CUBLAS_STATUS_SUCCESS) plan.algorithms.push_back(answers[i].algo);
  }
  return plan;
}

std::string describe(const Problem& problem) {
  static const std::map<cublasLtEpilogue_t, const char*> kEpilogues{
      {CUBLASLT_EPILOGUE_DEFAULT, ""},
      {CUBLASLT_EPILOGUE_BIAS, ", bias"},
      {CUBLASLT_EPILOGUE_GELU_AUX, ", GELU"},
      {CUBLASLT_EPILOGUE_GELU_AUX_BIAS, ", bias and GELU"},
      {CUBLASLT_EPILOGUE_DGELU, ", GELU's gradient"}};
  const auto& [b, a, addend, out, batch, arithmetic, epilogue, vector_alignment, aux_alignment, scaling] = problem;
  const auto letter = [](const Stored& matrix) { return matrix.operation == CUBLAS_OP_N ? 'N' : 'T'; };
  std::string text = batch > 1 ? fmt::format("{} of ", batch) : "";
  text += fmt::format("{} x {} x {} ({}{}), {} to {}{}", out.cols, a.operation == CUBLAS_OP_N ? a.rows : a.cols,
                      out.rows, letter(a), letter(b), arithmetic == CUBLAS_COMPUTE_32F ? type_name(a) : "tf32",
                      type_name(out), kEpilogues.at(epilogue));
  if (scaling == Scaling::a_in_squares) text += ", b in squares";
  if (vector_alignment < 256 || aux_alignment < 256) {
    text += fmt::format(" aligned to {} and {}", vector_alignment, aux_alignment);
  }
  return text + describe_layout("a", a, batch) + describe_layout("b", b, batch) +
         describe_layout("addend", addend, batch) + describe_layout("out", out, batch);
}

std::string describe(const cublasLtMatmulAlgo_t& algorithm) {
  const auto attribute = [&](cublasLtMatmulAlgoConfigAttributes_t name) {
    int32_t value = 0;
    size_t written = 0;
    check(lt().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof value, &written),
          "describing an algorithm");
    return value;
  };
  return fmt::format("algorithm {}, tile {}, stages {}, split {}", attribute(CUBLASLT_ALGO_CONFIG_ID),
                     attribute(CUBLASLT_ALGO_CONFIG_TILE_ID), attribute(CUBLASLT_ALGO_CONFIG_STAGES_ID),
                     attribute(CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
}

}  // namespace lathe::cuda

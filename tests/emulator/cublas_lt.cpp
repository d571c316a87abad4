// A stand-in for cuBLASLt: column-major matmuls by CBLAS, behind the argument rules of NVIDIA's manual.
#include <cblas.h>
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "runtime/dtype.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/planted.h"

namespace lathe::emulator {
namespace {

struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t cols;
  int64_t pitch;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  DType dtype() const { return type == CUDA_R_32F ? DType::f32 : DType::bf16; }
  int64_t at(int64_t matrix, int64_t row, int64_t col) const { return matrix * batch_stride + col * pitch + row; }
  bool is_fp8() const { return type == CUDA_R_8F_E4M3; }
  int64_t bytes() const { return (at(batch - 1, rows - 1, cols - 1) + 1) * (is_fp8() ? 1 : size_of(dtype())); }
  bool operator==(const Layout&) const = default;
};

// Of an fp8 factor [depth, lines].
struct Scales {
  static constexpr int32_t kVec128 = 4;  // by number, since toolkits before 12.9 lack the names
  static constexpr int32_t kBlk128x128 = 5;
  int32_t mode = 0;
  const float* data = nullptr;

  int64_t index(const Layout& factor, int64_t depth, int64_t line) const {
    return mode == kVec128 ? depth / 128 * factor.cols + line
                           : line / 128 * ((factor.rows + 511) / 512 * 4) + depth / 128;
  }
  bool fit(const Layout& factor) const {
    return (mode == kVec128 || mode == kBlk128x128) && reinterpret_cast<uintptr_t>(data) % 16 == 0 &&
           is_device_memory(data, 4 * (index(factor, factor.rows - 1, factor.cols - 1) + 1));
  }
};

struct Operation {
  bool in_tf32 = false;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_pitch = 0;
  Scales a_scales{};
  Scales b_scales{};
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};  // of A, B, C and D
};

// The chosen algorithm requires the alignments that the heuristic was given.
struct Algorithm {
  Preference promised;
  uintptr_t bias_alignment;
  uintptr_t aux_alignment;
  int32_t number;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

Layout& open(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<Layout*>(handle); }
Operation& open(cublasLtMatmulDesc_t handle) { return *reinterpret_cast<Operation*>(handle); }
Preference& open(cublasLtMatmulPreference_t handle) { return *reinterpret_cast<Preference*>(handle); }
Algorithm open(const cublasLtMatmulAlgo_t* chosen) {
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof algorithm);
  return algorithm;
}

template <class Handle, class T>
cublasStatus_t create(Handle* handle, const T& object) {
  *handle = reinterpret_cast<Handle>(new T(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &open(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t invalid(const char* rule) { return refuse(CUBLAS_STATUS_INVALID_VALUE, rule); }

template <class T>
cublasStatus_t assign(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return invalid("cuBLASLt: an attribute of the wrong size");
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

uintptr_t alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 256U;
  return bits & (~bits + 1);
}

// d = epilogue(alpha op(a) op(b) + beta c)
struct Matmul {
  Operation operation;
  Layout a, b, c, d;

  bool a_is_transposed() const { return operation.transpose_a == CUBLAS_OP_T; }
  bool b_is_transposed() const { return operation.transpose_b == CUBLAS_OP_T; }
  bool has_bias() const {
    return operation.epilogue == CUBLASLT_EPILOGUE_BIAS || operation.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  }
  bool has_gelu() const { return (operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX; }
  bool has_gelu_gradient() const { return operation.epilogue == CUBLASLT_EPILOGUE_DGELU; }
  bool has_aux() const { return has_gelu() || has_gelu_gradient(); }
  Layout aux() const { return {d.type, d.rows, d.cols, operation.aux_pitch}; }
  int64_t depth() const { return a_is_transposed() ? a.rows : a.cols; }

  // The rule of the manual that this call breaks, or nullptr.
  const char* broken_rule() const {
    for (const Layout& matrix : {a, b, c, d}) {
      if (matrix.rows < 1 || matrix.cols < 1 || matrix.batch < 1) return "cuBLASLt: an empty matrix";
      if (matrix.pitch < matrix.rows) return "cuBLASLt: a leading dimension below the number of rows";
      if (matrix.batch != d.batch || matrix.batch > 0xffff)
        return "cuBLASLt: batch counts that differ or are too large";
    }
    if ((a_is_transposed() ? a.cols : a.rows) != d.rows || (b_is_transposed() ? b.rows : b.cols) != d.cols ||
        (b_is_transposed() ? b.cols : b.rows) != depth() || c.rows != d.rows || c.cols != d.cols) {
      return "cuBLASLt: shapes that do not match";
    }
    if (a.type != b.type || c.type != d.type || d.is_fp8() || (d.type == CUDA_R_16BF && a.type == CUDA_R_32F)) {
      return "cuBLASLt: an unsupported mix of types";
    }
    if (const char* rule = a.is_fp8() ? broken_fp8_rule() : nullptr) return rule;
    if (d.batch > 1 && d.batch_stride == 0) return "cuBLASLt: the results of a batch overlap";
    if (operation.in_tf32 && a.type != CUDA_R_32F) return "cuBLASLt: TF32 for factors that are not fp32";
    return operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ? nullptr : broken_epilogue_rule();
  }

  const char* broken_fp8_rule() const {
    if (!a_is_transposed() || b_is_transposed() || d.batch > 1) return "cuBLASLt: fp8 needs one matmul in the form TN";
    if (d.rows % 16 != 0 || d.cols % 16 != 0 || depth() % 16 != 0) return "cuBLASLt: fp8 sizes that are not padded";
    if (!operation.a_scales.fit(a) || !operation.b_scales.fit(b)) return "cuBLASLt: block scales that do not fit";
    const bool are_both_squares =
        operation.a_scales.mode == Scales::kBlk128x128 && operation.b_scales.mode == Scales::kBlk128x128;
    return are_both_squares || has_aux() ? "cuBLASLt: block scales with squares on both sides, or with GELU" : nullptr;
  }

  const char* broken_epilogue_rule() const {
    if (d.batch > 1 || (!has_bias() && !has_aux())) return "cuBLASLt: an epilogue that the stand-in lacks";
    if (has_bias() && operation.bias == nullptr) return "cuBLASLt: a bias epilogue without a bias";
    if (has_aux() && (operation.aux == nullptr || operation.aux_pitch % 8 != 0 || operation.aux_pitch < d.rows)) {
      return "cuBLASLt: GELU needs an auxiliary matrix, with a leading dimension that is a multiple of 8";
    }
    return nullptr;
  }
};

// One matrix of a batch, as dense column-major fp32.
std::vector<float> gather(const void* data, const Layout& layout, int64_t matrix) {
  std::vector<float> dense(layout.rows * layout.cols);
  for (int64_t col = 0; col < layout.cols; ++col) {
    for (int64_t row = 0; row < layout.rows; ++row) {
      dense[col * layout.rows + row] = load_as_float(data, layout.dtype(), layout.at(matrix, row, col));
    }
  }
  return dense;
}

// E4M3 has a sign, 4 bits of exponent with a bias of 7, and 3 of fraction.
std::vector<float> decode(const uint8_t* codes, const Layout& layout, const Scales& scales) {
  std::vector<float> dense(layout.rows * layout.cols);
  for (int64_t i = 0; i < std::ssize(dense); ++i) {
    const int64_t line = i / layout.rows;
    const int code = codes[layout.at(0, i % layout.rows, line)];
    const int exponent = code >> 3 & 15;
    const float size = std::ldexp(static_cast<float>((exponent > 0 ? 8 : 0) + (code & 7)), std::max(exponent, 1) - 10);
    const float scale = scales.data[scales.index(layout, planted().reads_first_scales ? 0 : i % layout.rows, line)];
    dense[i] = (code & 127) == 127 ? NAN : (code > 127 ? -size : size) * scale;
  }
  return dense;
}

// The tensor cores drop the bits that TF32 lacks.
std::vector<float> gather_factor(const Matmul& p, const void* data, const Layout& layout, const Scales& scales,
                                 int64_t matrix) {
  if (layout.is_fp8()) return decode(static_cast<const uint8_t*>(data), layout, scales);
  std::vector<float> dense = gather(data, layout, matrix);
  const int dropped = !p.operation.in_tf32 ? 0 : (planted().tf32_has_5_bits ? 18 : 13);
  for (float& x : dense) x = float_from_bits(bits_of(x) >> dropped << dropped);
  return dense;
}

// NVIDIA's formula, and its derivative.
double gelu_tanh(double x) { return std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }
double gelu(double x) { return x / 2 * (1 + gelu_tanh(x)); }
double gelu_slope(double x) {
  const double t = gelu_tanh(x);
  return (1 + t) / 2 + x / 2 * (1 - t * t) * std::sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
}

float planted_factor(const Matmul& p) { return p.operation.epilogue == planted().wrong_epilogue ? 1.1f : 1; }

void store_element(const Matmul& p, void* d, int64_t matrix, int64_t row, int64_t col, float x) {
  const DType type = p.d.dtype();
  if (p.has_bias()) x += load_as_float(p.operation.bias, type, row);
  if (p.has_gelu()) {
    store_from_float(p.operation.aux, type, p.aux().at(0, row, col), x);
    x = static_cast<float>(gelu(x));
  }
  if (p.has_gelu_gradient())
    x *= static_cast<float>(gelu_slope(load_as_float(p.operation.aux, type, p.aux().at(0, row, col))));
  store_from_float(d, type, p.d.at(matrix, row, col), x * planted_factor(p));
}

void compute(const Matmul& p, float alpha, const void* a, const void* b, float beta, const void* c, void* d) {
  const DeviceAccess access;
  ++counters().launches;
  counters().multiply_adds += p.d.batch * p.d.rows * p.d.cols * p.depth();
  if (planted().skips_part_of_a_matrix && p.d.pitch > p.d.rows) return;
  const auto size = [](int64_t x) { return static_cast<int>(x); };
  for (int64_t matrix = 0; matrix < p.d.batch; ++matrix) {
    std::vector<float> result = beta != 0 ? gather(c, p.c, matrix) : std::vector<float>(p.d.rows * p.d.cols);
    cblas_sgemm(CblasColMajor, p.a_is_transposed() ? CblasTrans : CblasNoTrans,
                p.b_is_transposed() ? CblasTrans : CblasNoTrans, size(p.d.rows), size(p.d.cols), size(p.depth()), alpha,
                gather_factor(p, a, p.a, p.operation.a_scales, matrix).data(), size(p.a.rows),
                gather_factor(p, b, p.b, p.operation.b_scales, matrix).data(), size(p.b.rows), beta, result.data(),
                size(p.d.rows));
    for (int64_t col = 0; col < p.d.cols; ++col) {
      for (int64_t row = 0; row < p.d.rows; ++row) store_element(p, d, matrix, row, col, result[col * p.d.rows + row]);
    }
  }
}

}  // namespace
}  // namespace lathe::emulator

using namespace lathe::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }

cublasStatus_t cublasLtGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "refused by the stand-in"; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t pitch) {
  if (type != CUDA_R_32F && type != CUDA_R_16BF && type != CUDA_R_8F_E4M3)
    return invalid("cuBLASLt: a type that the stand-in lacks");
  return create(handle, Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), pitch});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute, cudaDataType scale) {
  const bool in_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if ((compute != CUBLAS_COMPUTE_32F && !in_tf32) || scale != CUDA_R_32F)
    return invalid("cuBLASLt: sums that are not fp32");
  return create(handle, Operation{in_tf32});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(handle, Preference{});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(open(handle).batch, value, bytes);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return assign(open(handle).batch_stride, value, bytes);
  return invalid("cuBLASLt: a layout attribute that the stand-in lacks");
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(open(handle).transpose_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(open(handle).transpose_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(open(handle).epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(open(handle).bias, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return assign(open(handle).aux, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return assign(open(handle).aux_pitch, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return assign(open(handle).a_scales.data, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return assign(open(handle).b_scales.data, value, bytes);
#if CUBLAS_VERSION >= 120900
  static_assert(CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F == Scales::kVec128);
  static_assert(CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F == Scales::kBlk128x128);
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_MODE) return assign(open(handle).a_scales.mode, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_B_SCALE_MODE) return assign(open(handle).b_scales.mode, value, bytes);
#endif
  return invalid("cuBLASLt: an attribute that the stand-in lacks");
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  Preference& preference = open(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(preference.workspace_bytes, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(preference.reduction_schemes, value, bytes);
  if (name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
    return assign(preference.alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
  }
  return invalid("cuBLASLt: a preference that the stand-in lacks");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Matmul matmul{open(operation), open(a), open(b), open(c), open(d)};
  if (handle == nullptr || wanted < 1) return invalid("cuBLASLt: no handle, or no result wanted");
  if (const char* rule = matmul.broken_rule()) return invalid(rule);
  ++counters().heuristic_queries;
  *found = matmul.has_bias() && !settings().has_bias_epilogue ? 0 : std::min(wanted, 4);
  for (int number = 0; number < *found; ++number) {
    const Algorithm algorithm{open(preference), alignment_of(matmul.operation.bias), alignment_of(matmul.operation.aux),
                              number};
    results[number] = {};
    std::memcpy(&results[number].algo, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* chosen,
                                                    cublasLtMatmulAlgoConfigAttributes_t name, void* value,
                                                    size_t bytes, size_t* written) {
  if (bytes != sizeof(int32_t)) return invalid("cuBLASLt: an attribute of the wrong size");
  *static_cast<int32_t*>(value) = name == CUBLASLT_ALGO_CONFIG_ID ? open(chosen).number : 0;
  *written = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Matmul p{open(operation), open(a_layout), open(b_layout), open(c_layout), open(d_layout)};
  if (handle == nullptr || !is_own_stream(stream)) return invalid("cuBLASLt: no handle, or the wrong stream");
  if (const char* rule = p.broken_rule()) return invalid(rule);
  if (is_device_memory(alpha, 1) || is_device_memory(beta, 1)) return invalid("cuBLASLt: alpha or beta on the device");
  if (d == a || d == b || d == p.operation.aux || (d == c && p.c != p.d)) {
    return invalid("cuBLASLt: the result overlaps an input");
  }

  const Algorithm algorithm = open(chosen);
  const std::pair<const void*, const Layout&> matrices[] = {{a, p.a}, {b, p.b}, {c, p.c}, {d, p.d}};
  for (int i = 0; i < 4; ++i) {
    const auto& [data, layout] = matrices[i];
    if (!is_device_memory(data, layout.bytes())) return invalid("cuBLASLt: a matrix outside device memory");
    if (alignment_of(data) < algorithm.promised.alignments[i]) return invalid("cuBLASLt: less aligned than promised");
  }
  if (p.has_aux() && (!is_device_memory(p.operation.aux, p.aux().bytes()) ||
                      alignment_of(p.operation.aux) < algorithm.aux_alignment)) {
    return invalid("cuBLASLt: an auxiliary matrix outside device memory, or less aligned than promised");
  }
  if (p.has_bias() && (!is_device_memory(p.operation.bias, p.d.rows * size_of(p.d.dtype())) ||
                       alignment_of(p.operation.bias) < algorithm.bias_alignment)) {
    return invalid("cuBLASLt: a bias outside device memory, or less aligned than promised");
  }
  if (workspace_bytes < algorithm.promised.workspace_bytes || alignment_of(workspace) < 256 ||
      (workspace_bytes > 0 && !is_device_memory(workspace, static_cast<int64_t>(workspace_bytes)))) {
    return invalid("cuBLASLt: a workspace that is too small, misaligned or not on the device");
  }
  if (p.operation.epilogue == planted().declined_epilogue || (p.operation.in_tf32 && planted().declines_tf32) ||
      (p.a.is_fp8() && planted().declines_fp8) || algorithm.number == planted().declined_algorithm) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  counters().extra_microseconds += (algorithm.number == settings().fastest_algorithm ? 0 : 10) +
                                   (p.has_bias() || p.has_aux() ? settings().epilogue_microseconds : 0);
  const float rounding =
      rounding_of(p.d.batch, {a, b, c, d, p.operation.bias}) * (1 + 0x1p-20f * static_cast<float>(algorithm.number));
  compute(p, rounding * *static_cast<const float*>(alpha), a, b, *static_cast<const float*>(beta), c, d);
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

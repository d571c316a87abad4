// cuBLASLt is column-major, and row-major [r, c] is the same memory as column-major [c, r]. So it is asked for
// out' = b' a': its A is our b, and its B is our a.
#include "runtime/cuda/matmul/gemm.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/fast_paths/choices.h"
#include "runtime/cuda/fast_paths/thresholds.h"
#include "runtime/cuda/matmul/lt_plan.h"
#include "runtime/cuda/matmul/realign.h"
#include "runtime/tensor_math.h"

namespace lathe::cuda {
namespace {

LtExtras lt_epilogue_of(FastPath epilogue, const Tensor& bias, const void* operand) {
  switch (epilogue) {
    case FastPath::gelu_epilogue:
      return {bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX, bias.raw(), operand};
    case FastPath::gelu_gradient_epilogue:
      return {CUBLASLT_EPILOGUE_DGELU, nullptr, operand};
    default:
      return {CUBLASLT_EPILOGUE_BIAS, bias.raw()};
  }
}

double flops_of(const Tensor& out, const Tensor& a) {
  return 2 * static_cast<double>(out.numel()) * static_cast<double>(a.size(-1));
}

// A matmul that adds to its own output cannot be repeated for timing.
bool adds_in_place(const Tensor& out, const MatmulOptions& options) {
  return options.beta != 0 && (!options.addend || options.addend.raw() == out.raw());
}

// The library's handle and workspace, and the plans made so far.
class Multiplier {
 public:
  Multiplier() : workspace_bytes_(properties().major >= 9 ? 32 << 20 : 4 << 20) {
    check(lt().cublasLtCreate(&handle_), "starting cuBLASLt");
    check(cudaMalloc(&workspace_, workspace_bytes_), "allocating cuBLASLt's workspace");
  }

  // Does nothing and returns false if the library has no algorithm for this matmul.
  bool multiply(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options,
                const LtExtras& extras, cublasComputeType_t arithmetic = CUBLAS_COMPUTE_32F) {
    const Tensor& addend = options.addend && options.beta != 0 ? options.addend : out;
    const auto batch = static_cast<int32_t>(out.dims() == 3 ? out.size(0) : 1);
    const Planned& planned =
        plan_for({stored(b), stored(a), stored(addend), stored(out), batch, arithmetic, extras.epilogue,
                  alignment_of(extras.vector), alignment_of(extras.aux), extras.scaling},
                 extras, flops_of(out, a));
    const LtPlan& plan = planned.plan;
    if (plan.algorithms.empty()) return false;
    point_at(plan.operation, extras);
    const auto run = [&](int way, const Tensor& result) {
      const cublasStatus_t status =
          lt().cublasLtMatmul(handle_, plan.operation.get(), &options.alpha, b.raw(), plan.a.get(), a.raw(),
                              plan.b.get(), &options.beta, addend.raw(), plan.c.get(), result.raw(), plan.d.get(),
                              &plan.algorithms[way], workspace_, workspace_bytes_, stream());
      if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;  // the heuristic does not foresee every refusal
      check(status, "a matmul");
      return true;
    };
    Tensor spare;
    const auto run_for_timing = [&](int way) {
      if (!spare) spare = adds_in_place(out, options) ? empty_with_strides_of(out) : out;
      return run(way, spare);
    };
    return run(fastest_way(planned.question, run_for_timing), out);
  }

 private:
  // Generation makes new shapes with every token, and fp32 experts make one for every row count.
  static constexpr size_t kMaxPlans = 32768;
  static constexpr int kTimedAlgorithms = 8;

  struct Planned {
    LtPlan plan;
    Choice question{};  // empty for a small matmul
  };

  const Planned& plan_for(const Problem& problem, const LtExtras& extras, double flops) {
    if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
    if (plans_.size() == kMaxPlans) plans_.clear();
    const bool is_large = flops >= least_flops_for_timing();
    Planned planned{make_lt_plan(handle_, problem, extras, workspace_bytes_, is_large ? kTimedAlgorithms : 1)};
    if (is_large) {
      planned.question = {describe(problem), flops, {}};
      for (const auto& algorithm : planned.plan.algorithms) planned.question.ways.push_back(describe(algorithm));
    }
    return plans_.emplace(problem, std::move(planned)).first->second;
  }

  cublasLtHandle_t handle_ = nullptr;
  size_t workspace_bytes_;  // as NVIDIA recommends for the architecture
  void* workspace_ = nullptr;
  std::map<Problem, Planned> plans_;
};

Multiplier& multiplier() {
  static auto* const the_multiplier = new Multiplier;  // lives as long as the device
  return *the_multiplier;
}

std::string no_algorithm(const Tensor& out, const Tensor& a, const Tensor& b) {
  return fmt::format("cuBLASLt has no algorithm for {} = {} x {}", describe(out), describe(a), describe(b));
}

// Without options.bias.
void bare_gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  if (options.allow_tf32 && a.dtype() == DType::f32 && may_use(FastPath::tf32)) {
    if (multiplier().multiply(out, a, b, options, {}, CUBLAS_COMPUTE_32F_FAST_TF32)) return;
    report_refusal(FastPath::tf32, no_algorithm(out, a, b));
  }
  if (!multiplier().multiply(out, a, b, options, {})) throw std::runtime_error(no_algorithm(out, a, b));
}

}  // namespace

void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const auto unfused = [&] {
    bare_gemm(out, a, b, options);
    if (options.bias) add_into(out, out, options.bias);
  };
  if (!options.bias || alignment_of(options.bias.raw()) < 16 || adds_in_place(out, options)) return unfused();
  const auto fused = [&] { return fused_gemm(out, a, b, options, FastPath::bias_epilogue); };
  fuse_if_faster(FastPath::bias_epilogue, {size_of(a.dtype()), size_of(out.dtype())}, out, a,
                 options.beta != 0 ? "addend and bias" : "bias", fused, unfused);
}

bool fused_gemm(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options, FastPath epilogue,
                const Tensor& operand) {
  if (multiplier().multiply(out, a, b, options, lt_epilogue_of(epilogue, options.bias, operand.raw()))) return true;
  report_refusal(epilogue, no_algorithm(out, a, b));
  return false;
}

bool fp8_gemm(const Tensor& out, const Fp8Matmul& factors, const MatmulOptions& options) {
  const Tensor& a = factors.a.codes;
  const Tensor b = factors.b.codes.transposed();
  const LtExtras extras{.epilogue = options.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT,
                        .vector = options.bias.raw(),
                        .scaling = factors.b_in_squares ? Scaling::a_in_squares : Scaling::a_in_lines,
                        .a_scales = factors.b.scales.raw(),
                        .b_scales = factors.a.scales.raw()};
  if (multiplier().multiply(out, a, b, options, extras)) return true;
  report_refusal(FastPath::fp8_products, no_algorithm(out, a, b) + " in fp8 with block scales, which needs sm_90");
  return false;
}

void fuse_if_faster(FastPath path, const Variant& variant, const Tensor& out, const Tensor& a, const char* pass,
                    FunctionRef<bool()> fused, FunctionRef<void()> unfused) {
  const auto is_faster = [&] {
    const double flops = flops_of(out, a);
    if (!is_worth_timing(flops)) return true;
    const std::string work = fmt::format("{} x {} x {}, {} to {}, then {}", out.size(0), a.size(1), out.size(1),
                                         name_of(a.dtype()), name_of(out.dtype()), pass);
    const auto run = [&](int way) { return way == 0 ? fused() : (unfused(), true); };
    return fastest_way({work, flops, {"in the epilogue", "in a pass of its own"}}, run) == 0;
  };
  if (!(passes_self_test(path, variant) && is_faster() && may_use(path, variant) && fused())) unfused();
}

}  // namespace lathe::cuda

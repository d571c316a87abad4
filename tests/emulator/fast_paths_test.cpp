// A fast path is used if it passes its self-test. If not, a warning says so, and the results are the plain path's.
#include <cublasLt.h>

#include "runtime/tensor_math.h"
#include "tests/device/op_cases.h"
#include "tests/emulator/fast_path_test.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {
namespace {

using cuda::Verdict;

Tensor biased_matmul(Device& on) {
  return product(random_tensor(on, {3, 8}, 1), random_tensor(on, {8, 8}, 2), {.bias = random_tensor(on, {8}, 3)});
}

Tensor fp8_layer(Device& on) {
  Tensor y = Tensor::empty(on, {16, 16}, DType::bf16);
  on.fp8_linear(y, random_bf16(on, {16, 8}, 1), random_bf16(on, {16, 8}, 2), {});
  return y;
}

Tensor gelu_layer(Device& on) {
  Tensor y = Tensor::empty(on, {5, 16}, DType::bf16);
  on.activated_linear(
      {y, empty_like(y), random_bf16(on, {5, 8}, 1), random_bf16(on, {16, 8}, 2), random_bf16(on, {16}, 3)});
  return y;
}

Tensor gelu_gradient(Device& on) {
  const Tensor h = random_bf16(on, {5, 16}, 1);
  return on.activated_linear_backward({h, empty_like(h), random_bf16(on, {5, 8}, 2), random_bf16(on, {8, 16}, 3)})
      .values;
}

Tensor tf32_matmul(Device& on) {
  return product(random_tensor(on, {9, 8}, 1), random_tensor(on, {8, 8}, 2), {.allow_tf32 = true});
}

Tensor gram_matrix(Device& on) {
  const Tensor x = random_tensor(on, {520, 2}, 1);
  return product(x, x.transposed(), {.symmetric = true});
}

Tensor norm_gradient(Device& on) {
  const Shape rows{259, 1, 136};
  Tensor dy = random_tensor(on, rows, 1);
  on.norm_backward({.dx = dy,
                    .dweight = {Tensor::empty(on, {136})},
                    .dy = dy,
                    .x = random_tensor(on, rows, 2),
                    .stats = random_tensor(on, {259, 2}, 3),
                    .weight = random_tensor(on, {136}, 4)});
  return dy;
}

Tensor orthogonal_factors(Device& on) {
  Tensor q = Tensor::empty(on, {5, 6, 6});
  on.orthogonal_factor(q, random_tensor(on, q.shape(), 1, DType::f32, 0.2f));
  return q;
}

// The result is squared, because an eigenvector's sign is arbitrary.
Tensor eigenvectors(Device& on) {
  const Tensor x = random_tensor(on, {3, 5, 5}, 1, DType::f32, 0.2f);
  Tensor q = empty_like(x);
  on.eigenvectors(q, product(x, x.transposed()));
  multiply_into(q, q, q);
  return q;
}

class FastPaths : public FastPathTest {
 protected:
  static cuda::FastPathReport report_on(const std::string& path) {
    for (const cuda::FastPathReport& report : cuda::check_fast_paths()) {
      if (report.name == path) return report;
    }
    throw std::logic_error("no report on " + path);
  }
};

TEST_F(FastPaths, AllPassOnASoundGpuAndAreSelfTestedOnce) {
  planted() = {.cudnn = Cudnn::working, .cutlass = Cutlass::working};
  reopen();
  for (const auto& [name, verdict, detail] : cuda::check_fast_paths()) {
    if (detail.find("needs a build with CUDA") != std::string::npos) continue;
    EXPECT_EQ(verdict, Verdict::passed) << name << ": " << detail;
  }
  EXPECT_TRUE(warnings.empty());
  EXPECT_EQ(count(&Counters::launches, cuda::check_fast_paths), 0);
}

TEST_F(FastPaths, ThoseThatWorkTookAreListedAndCanBeSuspended) {
  planted().cudnn = Cudnn::working;
  reopen();
  attention(9)(gpu);  // whose self-test runs flash_attention
  gelu_gradient(gpu);
  EXPECT_EQ(cuda::fast_paths_taken(), (std::vector<std::string>{"cudnn_attention", "gelu_gradient_epilogue"}));
  const auto work = [&] { attention(9)(gpu); };
  EXPECT_EQ(count(&Counters::cudnn_calls, [&] { cuda::without_fast_paths({"cudnn_attention"}, work); }), 0);
  EXPECT_EQ(count(&Counters::cudnn_calls, work), 2);
}

TEST_F(FastPaths, ABatchOfEigenproblemsTakesOneCallUnlessThatIsWrongOrBitsMustRepeat) {
  if (cuda::is_turned_off(cuda::FastPath::batched_eigenvectors)) GTEST_SKIP() << "this cuSOLVER has no batched solver";
  expect_right(eigenvectors, 1e-4);
  const int64_t batched = count(&Counters::host_syncs, [&] { eigenvectors(gpu); });
  gpu.set_batch_invariant(true);
  EXPECT_EQ(count(&Counters::host_syncs, [&] { eigenvectors(gpu); }), batched + 2);  // one for each of three
  gpu.set_batch_invariant(false);
  expect_fall_back("batched_eigenvectors", {.batched_solver_skips_one = true}, eigenvectors, "IS WRONG");
}

TEST_F(FastPaths, AWrongKernelOfOursIsNotUsed) {
  expect_fall_back("flash_attention", {.mma_swaps_its_halves = true}, attention(9), "IS WRONG");
  expect_fall_back("grouped_products", {.mma_swaps_its_halves = true}, grouped_matmul, "IS WRONG");
  expect_fall_back("one_pass_norm_gradient", {.skipped_block_threads = 64}, norm_gradient, "IS WRONG");
}

TEST_F(FastPaths, NorIsWhatALibraryGetsWrong) {
  expect_fall_back("bias_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_BIAS}, biased_matmul, "IS WRONG");
  expect_fall_back("gelu_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS}, gelu_layer, "IS WRONG");
  expect_fall_back("gelu_gradient_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_DGELU}, gelu_gradient, "IS WRONG");
  expect_fall_back("tf32", {.tf32_has_5_bits = true}, tf32_matmul, "IS WRONG");
  expect_fall_back("symmetric_panels", {.skips_part_of_a_matrix = true}, gram_matrix, "IS WRONG");
  expect_fall_back("concurrent_qr", {.branches_skip_orgqr = true}, orthogonal_factors, "IS WRONG");
}

TEST_F(FastPaths, NorWhatALibraryDeclines) {
  expect_fall_back("bias_epilogue", {.declined_epilogue = CUBLASLT_EPILOGUE_BIAS}, biased_matmul, "no algorithm");
  expect_fall_back("gelu_epilogue", {.declined_epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS}, gelu_layer, "CANNOT RUN");
  expect_fall_back("tf32", {.declines_tf32 = true}, tf32_matmul, "CANNOT RUN");
}

TEST_F(FastPaths, Fp8IsSimulatedWhereTheLibraryLacksItOrMisreadsTheScales) {
  if (CUBLAS_VERSION < 120900) GTEST_SKIP() << "this cuBLASLt has no block scales";
  expect_right(fp8_layer);
  EXPECT_EQ(cuda::fast_paths_taken(), std::vector<std::string>{"fp8_products"});
  expect_fall_back("fp8_products", {.declines_fp8 = true}, fp8_layer, "needs sm_90");
  expect_fall_back("fp8_products", {.reads_first_scales = true}, fp8_layer, "IS WRONG");
}

TEST_F(FastPaths, AShapeThatIsDeclinedAfterTheSelfTestIsAnnouncedOnce) {
  const int64_t fused = launches_of([&] { expect_right(gelu_gradient); });
  planted().declined_epilogue = CUBLASLT_EPILOGUE_DGELU;
  EXPECT_EQ(launches_of([&] { expect_right(gelu_gradient); }), fused + 1);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], {"gelu_gradient_epilogue", "SOME SHAPES", "bf16 [5, 16]"}));
}

TEST_F(FastPaths, TheReportTellsWrongFromRefusedFromOff) {
  planted() = {.declined_epilogue = CUBLASLT_EPILOGUE_DGELU, .wrong_epilogue = CUBLASLT_EPILOGUE_GELU_AUX};
  reopen("flash_attention, grouped_products,symmetric_panels,one_pass_norm_gradient");
  EXPECT_EQ(report_on("gelu_epilogue").verdict, Verdict::wrong);
  EXPECT_EQ(report_on("gelu_gradient_epilogue").verdict, Verdict::refused);
  EXPECT_EQ(report_on("grouped_products").verdict, Verdict::off);
  EXPECT_EQ(report_on("tf32").verdict, Verdict::passed);
}

TEST_F(FastPaths, AllCanBeTurnedOffAndAMisspeltNameIsAnError) {
  reopen("all");
  for (const cuda::FastPathReport& report : cuda::check_fast_paths()) EXPECT_EQ(report.verdict, Verdict::off);
  EXPECT_TRUE(mentions(input_error_of([&] { reopen("tf32,flash"); }),
                       {"LATHE_DISABLE_FAST_PATHS", "'flash'", "flash_attention"}));
}

TEST_F(FastPaths, EpiloguesSaveALaunchButNotInReproducibleMode) {
  for (const Work& work : {Work(gelu_layer), Work(gelu_gradient)}) {
    gpu.set_batch_invariant(false);
    const int64_t fused = launches_of([&] { work(gpu); });
    gpu.set_batch_invariant(true);
    EXPECT_EQ(launches_of([&] { work(gpu); }), fused + 1);
  }
}

TEST_F(FastPaths, Tf32RoundsOnlyWhereItIsAllowed) {
  const Tensor x = Tensor::from_floats(gpu, {1, 1}, std::vector<float>{1 + 0x1p-12f});
  const Tensor one = Tensor::from_floats(gpu, {1, 1}, std::vector<float>{1});
  EXPECT_EQ(product(x, one, {.allow_tf32 = true}).item(), 1);
  EXPECT_EQ(product(x, one).item(), 1 + 0x1p-12f);
}

TEST_F(FastPaths, SoapRotatesInTf32ButKeepsItsStatisticsInFp32) {
  const std::vector<ParamInfo> params{{.name = "w", .shape = {8, 8}}};
  OptimizerRig exact(gpu, "{name: soap, eps: 0.1}", params);
  OptimizerRig quick(gpu, "{name: soap, eps: 0.1, allow_tf32: true}", params);
  EXPECT_FALSE(same_bits(quick.run(3).values(), exact.run(3).values()));
  EXPECT_TRUE(is_close(quick.values(), exact.values(), 2e-2));
  EXPECT_TRUE(same_bits(quick.slot("w", "L"), exact.slot("w", "L")));
}

// The bases depend on the statistics alone, and on no rotation.
TEST_F(FastPaths, SoapRefreshesItsBasesInFp32) {
  const std::vector<ParamInfo> params{{.name = "w", .shape = {8, 8}}};
  OptimizerRig on_host(open_device(DeviceKind::reference), "{name: soap, precondition_frequency: 2}", params);
  OptimizerRig quick(gpu, "{name: soap, precondition_frequency: 2, allow_tf32: true}", params);
  quick.restore_from(on_host.run(1));
  on_host.run(4);
  quick.run(4);
  for (const char* basis : {"QL", "QR"}) {
    EXPECT_TRUE(is_close(quick.slot("w", basis), on_host.slot("w", basis), 2e-5)) << basis;
  }
}

// The other tests of the table run with these epilogues.
TEST_F(FastPaths, LayersWithoutEpiloguesMatchTheReference) {
  reopen("bias_epilogue,gelu_epilogue,gelu_gradient_epilogue");
  for (const OpCase& op : op_cases()) {
    if (!op.name.starts_with("feed_forward gelu") && !op.name.starts_with("linear with bias")) continue;
    OpInstance fast(op, gpu, DType::bf16);
    for (const Shard& shard : fast.weights.store().shards()) fill(shard.grad, NAN);
    const auto got = fast.forward_and_backward(2);
    const auto expected = OpInstance(op, open_device(DeviceKind::reference), DType::bf16).forward_and_backward(2);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], expected[i], 8e-3)) << op.name << ", " << i;
  }
  EXPECT_TRUE(warnings.empty());
}

}  // namespace
}  // namespace lathe::emulator

// A fast path is used if it passes its trial. If not, that is announced, and the results are the plain path's.
#include <cublasLt.h>

#include <functional>

#include "runtime/tensor_math.h"
#include "tests/device/op_cases.h"
#include "tests/emulator/fast_path_test.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {
namespace {

using cuda::Verdict;
using Work = std::function<Tensor(Device&)>;

Tensor narrow(Device& on, const Shape& shape, uint64_t seed) { return random_tensor(on, shape, seed, DType::bf16); }

Work attention(int64_t time) {
  return [time](Device& on) {
    const HeadLayout layout{1, 1, 32};
    const Tensor qkv = narrow(on, {1, time, layout.width()}, 1);
    const Tensor out = Tensor::empty(on, {1, time, 32}, DType::bf16);
    const Tensor lse = Tensor::empty(on, {1, 1, time});
    Tensor dqkv = empty_like(qkv);
    on.attention_forward(out, lse, qkv, layout);
    on.attention_backward(dqkv, narrow(on, out.shape(), 2), out, lse, qkv, layout);
    return dqkv;
  };
}

Tensor grouped_product(Device& on) {
  Tensor y = Tensor::empty(on, {9, 8}, DType::bf16);
  on.grouped_matmul(y, narrow(on, {9, 16}, 1), narrow(on, {2, 16, 8}, 2),
                    Tensor::from_ints(on, {3}, std::vector<int32_t>{0, 4, 9}), false);
  return y;
}

Tensor biased_product(Device& on) {
  return product(random_tensor(on, {3, 8}, 1), random_tensor(on, {8, 8}, 2), {.bias = random_tensor(on, {8}, 3)});
}

Tensor gelu_layer(Device& on) {
  Tensor y = Tensor::empty(on, {5, 16}, DType::bf16);
  on.activated_linear({y, empty_like(y), narrow(on, {5, 8}, 1), narrow(on, {16, 8}, 2), narrow(on, {16}, 3)});
  return y;
}

Work gelu_gradient(int64_t tokens) {
  return [tokens](Device& on) {
    Tensor h = narrow(on, {tokens, 16}, 1);
    on.activated_linear_backward(h, empty_like(h), narrow(on, {tokens, 8}, 2), narrow(on, {8, 16}, 3),
                                 Activation::gelu);
    return h;
  };
}

Tensor bias_gradient(Device& on) {
  Tensor dbias = Tensor::empty(on, {16});
  on.linear_gradients({Tensor::empty(on, {16, 8})}, {dbias}, narrow(on, {5, 16}, 1), narrow(on, {5, 8}, 2));
  return dbias;
}

Tensor tf32_product(Device& on) {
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

class FastPaths : public FastPathTest {
 protected:
  void expect_right(const Work& work, double tolerance = 8e-3) {
    EXPECT_TRUE(is_close(work(gpu).to_floats(), work(open_device(DeviceKind::reference)).to_floats(), tolerance));
  }

  // The right result, with the bits that it has when the path is turned off, and one warning.
  void expect_fall_back(const char* path, const Planted& faults, const Work& work, const char* announcement) {
    SCOPED_TRACE(path);
    planted() = faults;
    reopen();
    expect_right(work);
    const std::vector<float> got = work(gpu).to_floats();
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_TRUE(mentions(warnings[0], {"GPU FAST PATH", path, announcement, "plain path is used"}));
    reopen(path);
    EXPECT_TRUE(same_bits(got, work(gpu).to_floats()));
    EXPECT_TRUE(warnings.empty());
  }

  static cuda::FastPathReport report_on(const std::string& path) {
    for (const cuda::FastPathReport& report : cuda::check_fast_paths()) {
      if (report.name == path) return report;
    }
    throw std::logic_error("no report on " + path);
  }
};

TEST_F(FastPaths, AllPassOnASoundGpuAndAreTriedOnce) {
  planted().cudnn = Cudnn::working;
  reopen();
  for (const auto& [name, verdict, detail] : cuda::check_fast_paths()) {
    EXPECT_EQ(verdict, Verdict::passed) << name << ": " << detail;
  }
  EXPECT_TRUE(warnings.empty());
  EXPECT_EQ(count(&Counters::launches, cuda::check_fast_paths), 0);
}

TEST_F(FastPaths, AWrongKernelOfOursIsNotUsed) {
  expect_fall_back("flash_attention", {.mma_swaps_its_halves = true}, attention(9), "IS WRONG");
  expect_fall_back("grouped_products", {.mma_swaps_its_halves = true}, grouped_product, "IS WRONG");
  expect_fall_back("one_pass_norm_gradient", {.skipped_block_threads = 64}, norm_gradient, "IS WRONG");
}

TEST_F(FastPaths, NorIsWhatALibraryGetsWrong) {
  expect_fall_back("bias_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_BIAS}, biased_product, "IS WRONG");
  expect_fall_back("gelu_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS}, gelu_layer, "IS WRONG");
  expect_fall_back("gelu_gradient_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_DGELU}, gelu_gradient(5), "IS WRONG");
  expect_fall_back("bias_gradient_epilogue", {.wrong_epilogue = CUBLASLT_EPILOGUE_BGRADB}, bias_gradient, "IS WRONG");
  expect_fall_back("tf32", {.tf32_has_5_bits = true}, tf32_product, "IS WRONG");
  expect_fall_back("symmetric_panels", {.skips_part_of_a_matrix = true}, gram_matrix, "IS WRONG");
  expect_fall_back("concurrent_qr", {.branches_skip_orgqr = true}, orthogonal_factors, "IS WRONG");
}

TEST_F(FastPaths, NorWhatALibraryDeclines) {
  expect_fall_back("bias_epilogue", {.declined_epilogue = CUBLASLT_EPILOGUE_BIAS}, biased_product, "no algorithm");
  expect_fall_back("gelu_epilogue", {.declined_epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS}, gelu_layer, "CANNOT RUN");
  expect_fall_back("bias_gradient_epilogue", {.declined_epilogue = CUBLASLT_EPILOGUE_BGRADB}, bias_gradient,
                   "CANNOT RUN");
  expect_fall_back("tf32", {.declines_tf32 = true}, tf32_product, "CANNOT RUN");
}

TEST_F(FastPaths, NorACudnnThatIsMissingWrongOrFickle) {
  expect_fall_back("cudnn_attention", {.cudnn = Cudnn::not_installed}, attention(256), "libcudnn.so.9");
  expect_fall_back("cudnn_attention", {.cudnn = Cudnn::ignores_the_gradient}, attention(256), "differs");
  expect_fall_back("cudnn_attention", {.cudnn = Cudnn::fickle}, attention(256), "other bits");
}

TEST_F(FastPaths, AShapeThatIsDeclinedAfterTheTrialIsAnnouncedOnce) {
  const int64_t fused = launches_of([&] { bias_gradient(gpu); });
  planted().declined_epilogue = CUBLASLT_EPILOGUE_BGRADB;
  EXPECT_EQ(launches_of([&] { expect_right(bias_gradient); }), fused + 1);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], {"bias_gradient_epilogue", "SOME SHAPES", "fp32 [16, 8]"}));
}

TEST_F(FastPaths, TheGeluGradientIsTriedAtEveryShapeSinceItWorksInPlace) {
  planted().stores_before_epilogue = true;
  expect_right(gelu_gradient(999));
  EXPECT_TRUE(warnings.empty());
  expect_right(gelu_gradient(1000));
  EXPECT_EQ(warnings.size(), 1);
  EXPECT_EQ(launches_of([&] { gelu_gradient(999)(gpu); }) + 1, launches_of([&] { gelu_gradient(1000)(gpu); }));
}

TEST_F(FastPaths, TheReportTellsWrongFromRefusedFromOff) {
  planted() = {.declined_epilogue = CUBLASLT_EPILOGUE_DGELU, .wrong_epilogue = CUBLASLT_EPILOGUE_GELU_AUX};
  reopen("flash_attention, grouped_products,symmetric_panels,one_pass_norm_gradient");
  EXPECT_EQ(report_on("gelu_epilogue").verdict, Verdict::wrong);
  EXPECT_EQ(report_on("gelu_gradient_epilogue").verdict, Verdict::refused);
  EXPECT_EQ(report_on("grouped_products").verdict, Verdict::off);
  EXPECT_TRUE(mentions(report_on("cudnn_attention").detail, {"front end"}));
  EXPECT_EQ(report_on("tf32").verdict, Verdict::passed);
}

TEST_F(FastPaths, AllCanBeTurnedOffAndAMisspeltNameIsAnError) {
  reopen("all");
  for (const cuda::FastPathReport& report : cuda::check_fast_paths()) EXPECT_EQ(report.verdict, Verdict::off);
  EXPECT_TRUE(mentions(input_error_of([&] { reopen("tf32,flash"); }),
                       {"LATHE_DISABLE_FAST_PATHS", "'flash'", "flash_attention"}));
}

TEST_F(FastPaths, EpiloguesSaveALaunchButNotOnAmpereNorInReproducibleMode) {
  for (const Work& work : {Work(gelu_layer), gelu_gradient(5), Work(bias_gradient)}) {
    const auto launches_on = [&](int architecture, bool invariant) {
      settings().architecture = architecture;
      gpu.set_batch_invariant(invariant);
      reopen();
      return launches_of([&] { work(gpu); });
    };
    const int64_t fused = launches_on(90, false);
    EXPECT_EQ(launches_on(80, false), fused + 1);
    EXPECT_EQ(launches_on(90, true), fused + 1);
  }
}

TEST_F(FastPaths, CudnnTakesOnlyTrainingLengthsAndNotReproducibleMode) {
  planted().cudnn = Cudnn::working;
  reopen();
  const int64_t ours = launches_of([&] { attention(64)(gpu); });
  expect_right(attention(256));
  EXPECT_EQ(launches_of([&] { attention(256)(gpu); }), ours - 2);
  EXPECT_EQ(launches_of([&] { attention(257)(gpu); }), ours);
  gpu.set_batch_invariant(true);
  EXPECT_EQ(launches_of([&] { attention(256)(gpu); }), ours);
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

// The other tests of the table run without these epilogues.
TEST_F(FastPaths, LayersWithEpiloguesMatchTheReference) {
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

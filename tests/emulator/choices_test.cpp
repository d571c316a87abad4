// Choosing kernels by timing them. The emulated algorithm n multiplies its result by 1 + n / 2^20, so a result shows
// which one ran.
#include "runtime/cuda/fast_paths/choices.h"

#include <fstream>

#include "runtime/cuda/fast_paths/choice_folder.h"
#include "runtime/tensor_math.h"
#include "tests/emulator/fast_path_test.h"
#include "tests/support/temp_dir.h"

namespace lathe::emulator {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 512;  // the smallest cube that the emulated card times

class Choices : public FastPathTest {
 protected:
  void SetUp() override {
    FastPathTest::SetUp();
    setenv("XDG_CACHE_HOME", (dir / "cache").c_str(), 1);
  }

  void TearDown() override {
    cuda::set_choice_settings({});
    FastPathTest::TearDown();
  }

  Tensor filled(const Shape& shape, float value) const {
    return Tensor::from_floats(gpu, shape, std::vector<float>(shape.numel(), value));
  }

  // The algorithm that a new process takes, on a card where algorithm `fastest` is the fastest.
  int algorithm_taken(const cuda::ChoiceSettings& choices, int fastest, int64_t depth = kSide) {
    cuda::set_choice_settings(choices);
    settings().fastest_algorithm = fastest;
    const Tensor x = filled({kSide, depth}, 1);
    const float result = product(x, x.transposed()).at(0).at(0).item();
    return static_cast<int>((result / static_cast<float>(depth) - 1) * 0x1p20f);
  }

  cuda::ChoiceSettings run(const char* name, bool may_time = true) const {
    return {.run = dir / name, .may_time = may_time};
  }

  fs::path only_file_in(const char* name) const { return fs::directory_iterator(dir / name)->path() / "choice.json"; }

  TempDir dir;
};

TEST_F(Choices, TheFastestAlgorithmIsFoundOnceAndOnlyForALargeMatmul) {
  EXPECT_EQ(algorithm_taken({}, 2), 0);
  EXPECT_EQ(algorithm_taken({.may_time = true}, 2, kSide / 2), 0);
  EXPECT_EQ(algorithm_taken({.may_time = true}, 2), 2);
  const std::vector<cuda::Choice> choices = cuda::choices_in_use();
  ASSERT_EQ(choices.size(), 1);
  EXPECT_EQ(choices[0].work, "512 x 512 x 512 (NT), fp32 to fp32");
  EXPECT_NEAR(choices[0].seconds[0], 11e-6, 1e-9);
  EXPECT_NEAR(choices[0].seconds[2], 1e-6, 1e-9);
  const Tensor x = filled({kSide, kSide}, 1);
  EXPECT_EQ(count(&Counters::launches, [&] { product(x, x.transposed()); }), 1);
}

TEST_F(Choices, AnAlgorithmThatDeclinesIsPassedOver) {
  planted().declined_algorithm = 0;
  EXPECT_EQ(algorithm_taken({.may_time = true}, 0), 1);
}

TEST_F(Choices, TheRunsRecordComesBeforeItsParentsAndTheCacheAndTheClock) {
  EXPECT_EQ(algorithm_taken(run("first"), 2), 2);
  EXPECT_EQ(algorithm_taken(run("later"), 3), 2);
  fs::remove_all(dir / "cache");
  EXPECT_EQ(algorithm_taken(run("other"), 3), 3);
  EXPECT_EQ(algorithm_taken(run("later"), 3), 2);
  EXPECT_EQ(algorithm_taken({.run = dir / "branch", .parent = dir / "first", .may_time = true}, 1), 2);
  EXPECT_EQ(algorithm_taken(run("branch"), 1), 2);
}

TEST_F(Choices, WithoutTheClockOnlyTheRunsRecordCounts) {
  EXPECT_EQ(algorithm_taken(run("timed"), 2), 2);
  EXPECT_EQ(algorithm_taken(run("timed", false), 3), 2);
  EXPECT_EQ(algorithm_taken(run("new", false), 3), 0);
  EXPECT_FALSE(fs::exists(dir / "new"));
}

TEST_F(Choices, ABadCacheIsPassedOverButADamagedRecordIsAnError) {
  EXPECT_EQ(algorithm_taken(run("first"), 2), 2);
  std::ofstream(only_file_in("cache/lathe/kernel_choices")) << "{";
  EXPECT_EQ(algorithm_taken(run("second"), 3), 3);
  setenv("XDG_CACHE_HOME", dir.write("a file", "").c_str(), 1);
  EXPECT_EQ(algorithm_taken(run("third"), 1), 1);
  for (const char* text : {"", "[]", R"({"seconds": [1, 1, 1, 1], "chosen": 4})"}) {
    std::ofstream(only_file_in("first")) << text;
    EXPECT_TRUE(mentions(input_error_of([&] { algorithm_taken(run("first"), 2); }), {"choice.json is damaged"}));
  }
}

// As when two ranks time the same matmul at once.
TEST_F(Choices, TheFirstToWriteDecidesForAllOnThatCard) {
  const auto choice = [](int chosen) { return cuda::Choice{"work", 1, {"one", "other"}, {1, 2}, chosen}; };
  const cuda::ChoiceFolder folder(dir / "run", "a card");
  EXPECT_EQ(folder.offer(choice(1)).chosen, 1);
  EXPECT_EQ(folder.offer(choice(0)).chosen, 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(dir / "run"), {}), 1);
  EXPECT_FALSE(cuda::ChoiceFolder(dir / "run", "another card").find(choice(0)));
  EXPECT_FALSE(folder.find({"work", 1, {"other", "one"}}));
}

TEST_F(Choices, TimingAMatmulThatAddsInPlaceAddsItOnce) {
  cuda::set_choice_settings({.may_time = true});
  const Tensor x = filled({kSide, kSide}, 1);
  const Tensor sum = filled({kSide, kSide}, 3);
  matmul_into(sum, x, x, {.beta = 1});
  EXPECT_EQ(cuda::choices_in_use().size(), 1);
  EXPECT_EQ(sum.to_floats(), std::vector<float>(kSide * kSide, kSide + 3));
}

TEST_F(Choices, ExpertsOnThePlainPathAreNotTimed) {
  cuda::set_choice_settings({.may_time = true});
  const Tensor x = filled({kSide, kSide}, 1);
  gpu.grouped_matmul(empty_like(x), x, x.reshaped({1, kSide, kSide}),
                     Tensor::from_ints(gpu, {2}, std::vector<int32_t>{0, kSide}), false);
  EXPECT_TRUE(cuda::choices_in_use().empty());
}

// The matmul is deep, so that the emulated passes over its result are short.
TEST_F(Choices, AnEpilogueIsUsedOnlyIfItIsFasterAndEitherWayIsRight) {
  const auto mlp = [](Device& on) {
    const Tensor x = random_tensor(on, {256, 2048}, 1, DType::bf16, 0.03f);
    const Tensor weight = random_bf16(on, {256, 2048}, 2);
    const Tensor h = Tensor::empty(on, {256, 256}, DType::bf16);
    const Tensor y = empty_like(h);
    on.activated_linear({y, h, x, weight});
    const SummedGradient dh =
        on.activated_linear_backward({h, empty_like(h), x, weight.reshaped({2048, 256}), Activation::gelu, true});
    return std::vector{y, dh.values, reduced(dh.partial_sums ? dh.partial_sums : dh.values, Reduction::sum, 0)};
  };
  const std::vector<Tensor> expected = mlp(open_device(DeviceKind::cpu));
  for (const int cost : {0, 5}) {
    fs::remove_all(dir / "cache");
    reopen();
    cuda::set_choice_settings({.may_time = true});
    settings().epilogue_microseconds = cost;
    const std::vector<Tensor> got = mlp(gpu);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_close(got[i].to_floats(), expected[i].to_floats(), 8e-3)) << i;
    EXPECT_EQ(cuda::fast_paths_taken().size(), cost == 0 ? 2 : 0);
  }
}

}  // namespace
}  // namespace lathe::emulator

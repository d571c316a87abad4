#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "runtime/base/log.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "tests/emulator/emulator_test.h"
#include "tests/emulator/planted.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe::emulator {

using Work = std::function<Tensor(Device&)>;

inline Tensor random_bf16(Device& on, const Shape& shape, uint64_t seed) {
  return random_tensor(on, shape, seed, DType::bf16);
}

// The gradient of attention.
inline Work attention(int64_t time, int64_t head_dim = 32) {
  return [time, head_dim](Device& on) {
    const HeadLayout layout{1, 1, head_dim};
    const Tensor qkv = random_bf16(on, {1, time, layout.width()}, 1);
    Tensor dqkv = empty_like(qkv);
    const AttentionArgs args = packed_attention_args(qkv, layout);
    on.attention_forward(args);
    on.attention_backward(args, packed_attention_gradients(dqkv, layout, random_bf16(on, args.out.shape(), 2)));
    return dqkv;
  };
}

inline Tensor grouped_matmul(Device& on) {
  Tensor y = Tensor::empty(on, {9, 8}, DType::bf16);
  on.grouped_matmul(y, random_bf16(on, {9, 16}, 1), random_bf16(on, {2, 16, 8}, 2),
                    Tensor::from_ints(on, {3}, std::vector<int32_t>{0, 1, 9}), false);
  return y;
}

// A test on a card where no self-test has run yet.
class FastPathTest : public EmulatorTest {
 protected:
  void SetUp() override {
    previous_handler_ = set_warning_handler([this](const std::string& message) { warnings.push_back(message); });
    reopen();
  }

  void TearDown() override {
    set_warning_handler(previous_handler_);
    gpu.set_batch_invariant(false);
    gpu.set_deterministic_attention(true);
    EmulatorTest::TearDown();
    planted() = {};
    reopen();
  }

  // Resets the GPU to how a new process would find it, with these paths disabled.
  void reopen(const std::string& disabled = "") {
    warnings.clear();
    std::string all = planted().cudnn == Cudnn::turned_off ? "cudnn_attention," : "";
    if (planted().cutlass == Cutlass::turned_off) all += "cutlass_products,";
    setenv("LATHE_DISABLE_FAST_PATHS", (all + disabled).c_str(), 1);
    cuda::reset_fast_paths();
  }

  // Counts the launches of the action's second run, which has no self-tests.
  template <class Action>
  static int64_t launches_of(const Action& action) {
    action();
    return count(&Counters::launches, action);
  }

  void expect_right(const Work& work, double tolerance = 8e-3) {
    EXPECT_TRUE(is_close(work(gpu).to_floats(), work(open_device(DeviceKind::reference)).to_floats(), tolerance));
  }

  // Expects the right result, with the same bits as when the path is turned off, and one warning.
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

  std::vector<std::string> warnings;

 private:
  WarningHandler previous_handler_;
};

}  // namespace lathe::emulator

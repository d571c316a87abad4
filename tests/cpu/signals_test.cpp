// A signal, such as a scheduler's request to stop, may come in the middle of any matmul.
#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>

#include "runtime/cpu/cpu_device.h"
#include "runtime/tensor_math.h"
#include "tests/support/random_tensor.h"

namespace lathe::cpu {
namespace {

thread_local uintptr_t stack_bottom = 0;  // of the test's thread alone
thread_local size_t stack_size = 0;
std::atomic<int> signals = 0;
std::atomic<bool> has_left_the_stack = false;

void on_alarm(int /*number*/) {
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (stack_size > 0 && frame - stack_bottom >= stack_size) has_left_the_stack = true;
  ++signals;
}

void find_stack() {
  pthread_attr_t attributes;
  void* bottom = nullptr;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &bottom, &stack_size);
  pthread_attr_destroy(&attributes);
  stack_bottom = reinterpret_cast<uintptr_t>(bottom);
}

TEST(SignalsInAMatmul, AreHandledOnTheStackAndNotInTheHeap) {
  CpuDevice device(has_onednn() ? GemmLibrary::onednn : GemmLibrary::cblas);
  const Tensor a = random_tensor(device, {128, 256}, 1);
  const Tensor b = random_tensor(device, {256, 128}, 2);
  const std::vector<float> undisturbed = product(a, b).to_floats();
  find_stack();

  std::signal(SIGALRM, on_alarm);
  itimerval timer{.it_interval = {0, 200}, .it_value = {0, 200}};
  setitimer(ITIMER_REAL, &timer, nullptr);
  bool is_right = true;
  while (signals < 2000 && !has_left_the_stack) is_right = is_right && product(a, b).to_floats() == undisturbed;
  timer = {};
  setitimer(ITIMER_REAL, &timer, nullptr);

  EXPECT_FALSE(has_left_the_stack);
  EXPECT_TRUE(is_right);
}

}  // namespace
}  // namespace lathe::cpu

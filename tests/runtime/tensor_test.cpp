#include "runtime/tensor.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/device.h"
#include "runtime/random.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"

namespace lathe {
namespace {

using Floats = std::vector<float>;

Device& cpu() { return open_device(DeviceKind::cpu); }

TEST(Tensor, ViewsShareMemory) {
  const Tensor x = arange(cpu(), 6).reshaped({2, -1});
  EXPECT_EQ(x.transposed().to_floats(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(x.at(1).expanded({2, 3}).to_floats(), (Floats{3, 4, 5, 3, 4, 5}));
  fill(x.sliced(1, 1, 2), 9);
  EXPECT_EQ(x.to_floats(), (Floats{0, 9, 2, 3, 9, 5}));
}

TEST(Tensor, RefusesViewsThatDoNotFit) {
  const Tensor x = Tensor::zeros(cpu(), {2, 3});
  EXPECT_THROW(x.reshaped({4, -1}), std::invalid_argument);
  EXPECT_THROW(x.transposed().reshaped({6}), std::invalid_argument);
  EXPECT_THROW(x.sliced(1, 2, 4), std::invalid_argument);
  EXPECT_THROW(x.expanded({3, 3}), std::invalid_argument);
  EXPECT_THROW(copy_into(x.at(0), x), std::invalid_argument);
  EXPECT_THROW(product(x, x), std::invalid_argument);
}

TEST(Tensor, AddressesElementsPast2To31) {
  const int64_t row = 50304;
  const Tensor logits = Tensor::empty(cpu(), {43 * 1024, row}, DType::bf16);  // its pages are never touched
  const Tensor last = logits.at(logits.size(0) - 1);
  EXPECT_EQ(last.data<BFloat16>() - logits.data<BFloat16>(), (43 * 1024 - 1) * row);
  fill(last, 3);
  const Tensor corners = logits.strided({2}, {logits.numel() - 1});
  fill(corners.at(0), 1);
  EXPECT_EQ(corners.to_floats(), (Floats{1, 3}));
}

TEST(Tensor, PrintsItsEnds) {
  std::ostringstream text;
  text << arange(cpu(), 20).reshaped({2, 10});
  EXPECT_EQ(text.str(), "fp32 [2, 10] on cpu\n[[0, 1, 2, ..., 7, 8, 9],\n [10, 11, 12, ..., 17, 18, 19]]");
}

// A system that has only `capacity` bytes.
CachingAllocator::System limited(int64_t& capacity) {
  return {"test",
          [&capacity](int64_t bytes) -> void* {
            if (bytes > capacity) return nullptr;
            capacity -= bytes;
            return std::malloc(bytes);
          },
          [&capacity](void* block, int64_t bytes) {
            capacity += bytes;
            std::free(block);
          }};
}

TEST(Allocator, ReusesABlockForANearbySize) {
  int64_t capacity = 1 << 20;
  CachingAllocator allocator(limited(capacity));
  void* first = allocator.allocate(100000);
  allocator.free(first, 100000);
  EXPECT_EQ(allocator.allocate(100001), first);
  EXPECT_EQ(allocator.stats().system_allocations, 1);
  allocator.free(first, 100001);
  EXPECT_EQ(allocator.stats().bytes_in_use, 0);
}

TEST(Allocator, ReturnsItsCacheBeforeGivingUp) {
  int64_t capacity = 4096;
  CachingAllocator allocator(limited(capacity));
  allocator.free(allocator.allocate(3072), 3072);
  void* block = allocator.allocate(2048);
  EXPECT_TRUE(mentions(input_error_of([&] { allocator.allocate(4096); }), {"out of test memory", "micro_batch_size"}));
  allocator.free(block, 2048);
}

TEST(Allocator, AnImpossibleShapeIsOutOfMemory) {
  EXPECT_THROW(Tensor::empty(cpu(), {1LL << 40, 1LL << 40}), OutOfMemory);
}

TEST(Random, FollowsSplitMix64) {
  // The generator's first output for the seed 0, and FNV-1a's published value for "a".
  EXPECT_EQ(RandomStream().bits(0), 0xe220a8397b1dcdafULL);
  EXPECT_EQ(hash_name("a"), 0xaf63dc4c8601ec8cULL);
}

TEST(Random, NormalsHaveTheRightMomentsAndStreamsAreUnrelated) {
  constexpr int kCount = 200000;
  const RandomStream a(1, Purpose::probe);
  double sum = 0, squares = 0, fourths = 0, with_other_seed = 0, with_fork = 0;
  for (int i = 0; i < kCount; ++i) {
    const double x = a.normal(i);
    sum += x;
    squares += x * x;
    fourths += x * x * x * x;
    with_other_seed += x * RandomStream(2, Purpose::probe).normal(i);
    with_fork += x * a.fork(0).normal(i);
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.015);
  EXPECT_NEAR(fourths / kCount, 3, 0.1);
  EXPECT_NEAR(with_other_seed / kCount, 0, 0.01);
  EXPECT_NEAR(with_fork / kCount, 0, 0.01);
}

}  // namespace
}  // namespace lathe

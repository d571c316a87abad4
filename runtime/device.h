#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/kernels.h"

namespace lathe {

enum class DeviceKind : uint8_t { reference, cpu, cuda };

// "reference", "cpu" or "cuda".
const char* name_of(DeviceKind kind);

struct Library {
  std::string name;
  std::string version;
};

// A place where tensors live, and the kernels that run there. Work runs in the order it is issued, from one thread.
class Device : public Kernels {
 public:
  DeviceKind kind() const { return kind_; }
  CachingAllocator& allocator() { return allocator_; }

  // "AMD EPYC, 2 threads, AVX2" or "NVIDIA H100 80GB HBM3, sm_90".
  virtual std::string description() const = 0;
  virtual std::vector<Library> libraries() const = 0;
  // Bytes that could still be allocated, beyond the allocator's cache.
  virtual int64_t available_bytes() const = 0;
  // Dense multiply-add peak in FLOP/s for inputs of this type, if known.
  virtual std::optional<double> peak_flops(DType type) const = 0;

  // The host buffer may be reused as soon as upload returns. download waits for the result.
  virtual void upload(void* destination, const void* host_source, int64_t bytes) = 0;
  virtual void download(void* host_destination, const void* source, int64_t bytes) = 0;
  virtual void zero(void* destination, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  // Notes the time at which the device gets to this point in its work, without waiting for it. Never throws.
  virtual void mark_time() noexcept;
  // The seconds from the first mark to each one, once the device has passed them all. They are then forgotten.
  virtual std::vector<double> take_time_marks();

  // Asks that a matrix get the same bits whatever else is in its batch, even at a cost. Host devices always do.
  virtual void set_batch_invariant(bool /*invariant*/) {}
  // With false, attention's gradient may add its terms in any order, so that its last bits vary from run to run.
  virtual void set_deterministic_attention(bool /*deterministic*/) {}
  // Whether attention's gradient takes the memory of runtime/workspace.h.
  virtual bool has_attention_workspace() const { return false; }

 protected:
  Device(DeviceKind kind, CachingAllocator::System memory) : kind_(kind), allocator_(std::move(memory)) {}

 private:
  DeviceKind kind_;
  CachingAllocator allocator_;
  std::vector<double> time_marks_;
};

// The process's one device of that kind, opened on first use and never closed.
// Throws InputError for `cuda` without a usable GPU.
Device& open_device(DeviceKind kind);

// The GPU if the machine has one, else the CPU. A GPU that is present but unusable is an InputError.
Device& open_best_device();

}  // namespace lathe

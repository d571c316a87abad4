// Names for stretches of work, and a record of when the device ran them.
//
//   const Span span("my_op");              // until the end of the scope
//   count_work(flops, {&out, &input});     // beside a kernel; matmul_into, reduced and for_each count themselves
//
// A span is an NVTX range too, and the tape gives its name to the op's backward pass. All of this is per thread.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "runtime/tensor.h"

namespace lathe {

// The texts must outlive the tape and any Profiler: literals, or names in a Registry.
struct SpanName {
  std::string_view name{};
  std::string_view block{};  // of the model; by default that of the enclosing span
  bool backward = false;     // also set for everything inside a backward span
};

class Span {
 public:
  explicit Span(SpanName name);
  explicit Span(std::string_view name) : Span(SpanName{name}) {}
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  // Of the innermost open span; empty outside all.
  static SpanName current();

 private:
  friend class Profiler;

  SpanName name_;
  Span* outer_;
  int64_t event_ = -1;  // in the Profiler that was recording when it opened
};

// Adds to the innermost span's work: FLOPs in matmuls, and each present tensor's bytes, moved once.
void count_work(double flops, std::initializer_list<const Tensor*> moved);

struct SpanEvent {
  SpanName name;
  int64_t parent = -1;  // index of the enclosing event
  double start = 0;     // seconds on the device, from the first event's start
  double end = 0;
  double flops = 0;  // without those of the events inside
  double bytes = 0;
};

// Records the spans that open and close during its life. It never makes the host wait for the device.
class Profiler {
 public:
  explicit Profiler(Device& device);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // The events so far, in the order they opened; the next call's times start from 0 again. No recorded span may be
  // open. Waits for the device.
  std::vector<SpanEvent> take_events();
  // The index that the innermost open span will have among them, or -1.
  int64_t innermost() const { return innermost_; }

 private:
  friend class Span;
  friend void count_work(double flops, std::initializer_list<const Tensor*> moved);

  int64_t open(const SpanName& name);
  void close(int64_t event);

  Device& device_;
  std::vector<SpanEvent> events_;  // until they are taken, `start` and `end` number the device's marks
  int64_t marks_ = 0;
  int64_t innermost_ = -1;
};

}  // namespace lathe

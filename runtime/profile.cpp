#include "runtime/profile.h"

#include <utility>

#include "runtime/base/require.h"
#include "runtime/cuda/driver/nvtx.h"
#include "runtime/device.h"

namespace lathe {
namespace {

thread_local Span* innermost_span = nullptr;
thread_local Profiler* profiler = nullptr;

// A broadcast dimension is stored once.
double stored_bytes(const Tensor& x) {
  int64_t elements = 1;
  for (int dim = 0; dim < x.dims(); ++dim) elements *= x.stride(dim) == 0 ? 1 : x.size(dim);
  return static_cast<double>(elements * size_of(x.dtype()));
}

}  // namespace

Span::Span(SpanName name) : name_(name), outer_(std::exchange(innermost_span, this)) {
  if (outer_ != nullptr) {
    if (name_.block.empty()) name_.block = outer_->name_.block;
    name_.backward |= outer_->name_.backward;
  }
  cuda::push_nvtx_range(name_.name, name_.backward);
  if (profiler != nullptr) event_ = profiler->open(name_);
}

Span::~Span() {
  if (profiler != nullptr && event_ >= 0) profiler->close(event_);
  cuda::pop_nvtx_range();
  innermost_span = outer_;
}

SpanName Span::current() { return innermost_span != nullptr ? innermost_span->name_ : SpanName(); }

void count_work(double flops, std::initializer_list<const Tensor*> moved) {
  if (profiler == nullptr || profiler->innermost_ < 0) return;
  SpanEvent& event = profiler->events_[profiler->innermost_];
  event.flops += flops;
  for (const Tensor* x : moved) event.bytes += *x ? stored_bytes(*x) : 0;
}

Profiler::Profiler(Device& device) : device_(device) {
  LATHE_REQUIRE(profiler == nullptr, "a thread can have only one Profiler");
  device_.take_time_marks();  // those of an earlier one
  profiler = this;
}

Profiler::~Profiler() { profiler = nullptr; }

int64_t Profiler::open(const SpanName& name) {
  device_.mark_time();
  events_.push_back({.name = name, .parent = innermost_, .start = static_cast<double>(marks_++)});
  return innermost_ = std::ssize(events_) - 1;
}

void Profiler::close(int64_t event) {
  if (event != innermost_) return;  // it opened under an earlier Profiler
  device_.mark_time();
  events_[event].end = static_cast<double>(marks_++);
  innermost_ = events_[event].parent;
}

std::vector<SpanEvent> Profiler::take_events() {
  LATHE_REQUIRE(innermost_ < 0, "the span {} is still open", events_[innermost_].name.name);
  const std::vector<double> times = device_.take_time_marks();
  for (SpanEvent& event : events_) {
    event.start = times.at(static_cast<size_t>(event.start));
    event.end = times.at(static_cast<size_t>(event.end));
  }
  marks_ = 0;
  return std::exchange(events_, {});
}

}  // namespace lathe

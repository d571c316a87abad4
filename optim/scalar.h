// Scalar maths for rules. Written with selects, which vectorise where fmaxf and copysignf may not.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "optim/key_schedule.h"
#include "runtime/config/section.h"
#include "runtime/portable.h"

namespace lathe {

LATHE_HOST_DEVICE inline float larger(float a, float b) { return a > b ? a : b; }
LATHE_HOST_DEVICE inline float smaller(float a, float b) { return a < b ? a : b; }
LATHE_HOST_DEVICE inline float clamped(float x, float low, float high) { return smaller(larger(x, low), high); }
// sign(0) = 0.
LATHE_HOST_DEVICE inline float sign(float x) { return (x > 0 ? 1.0f : 0.0f) - (x < 0 ? 1.0f : 0.0f); }
// Has the sign of a b, which unlike this can underflow.
LATHE_HOST_DEVICE inline float agreement(float a, float b) { return larger(smaller(a, b), -larger(a, b)); }

// An exponential moving average. 1 - beta is taken in double: in fp32 it would be 0.02% off at beta = 0.9999.
class Ema {
 public:
  Ema(double beta) : Ema(beta, {beta, beta}) {}

  void read(Section& keys, const std::string& key) {
    keys.read(key, beta_, kDecayRate);
    if (!has_schedule(keys, key)) {
      *this = Ema(beta_);
      return;
    }
    Section resolved(keys.resolved());  // in which a fraction has become steps
    *this = Ema(beta_, read_key_schedule(resolved, key, kDecayRate, 0));
  }

  double beta() const { return beta_; }  // in this step
  double beta(int64_t t) const { return schedule_.at(t); }
  // The weight that the samples of steps `first` to t have in an average that started at zero: 1 - the product of
  // those steps' betas. For a constant beta, from step 1, that is 1 - beta^t.
  double correction(int64_t t, int64_t first = 1) const { return 1 - schedule_.product(first, t); }

  // beta average + (1 - beta) x
  LATHE_HOST_DEVICE float blend(float average, float x) const { return keep_ * average + take_ * x; }
  LATHE_HOST_DEVICE void operator()(float& average, float x) const { average = blend(average, x); }

 private:
  Ema(double beta, KeySchedule schedule)
      : schedule_(schedule), beta_(beta), keep_(static_cast<float>(beta)), take_(static_cast<float>(1 - beta)) {}

  KeySchedule schedule_;
  double beta_;
  float keep_;
  float take_;
};

}  // namespace lathe

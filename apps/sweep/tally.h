// What a sweep has trained since it started, and how long the rest may take.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/trial.h"

namespace lathe {

class Tally {
 public:
  // One process of the arm has trained `tokens` in `seconds`. `unshared_tokens` is what it would have taken without
  // a trunk: 0 for a stem, and for a trial also the steps that it copied.
  void add(const Arm& arm, int64_t tokens, int64_t unshared_tokens, double seconds);

  // One worker's time for that many tokens. An arm that has not been timed gets the others' time per FLOP.
  std::optional<double> seconds_for(const Arm& arm, int64_t tokens);

  int64_t tokens() const { return tokens_; }
  int64_t unshared_tokens() const { return unshared_tokens_; }

 private:
  struct Work {
    double flops = 0;
    double seconds = 0;
  };

  double flops_of(const Arm& arm, int64_t tokens);

  std::map<const Arm*, double> flops_per_token_;
  std::map<const Arm*, Work> by_arm_;
  Work all_;
  int64_t tokens_ = 0;
  int64_t unshared_tokens_ = 0;
};

// "9.4M tokens", and if trunks save some, ", 37% fewer than the 15.0M of separate runs".
std::string describe_tokens(int64_t tokens, int64_t unshared_tokens);

}  // namespace lathe

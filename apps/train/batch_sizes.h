// The size of each batch. It follows from the tokens so far, and not from the ranks or the micro-batches.
//
// Under a ramp the batch is `from`, 2 `from`, and so on up to its full size, and each of the smaller sizes takes about
// the same number of tokens. The ramp ends after a whole number of full batches' tokens. So from there on the run reads
// the same batches as it would without a ramp, and it ends on the same token.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace lathe {

struct BatchRamp {
  int64_t from = 1;  // sequences; it divides the full size
  int64_t tokens = 1;
};

class BatchSizes {
 public:
  BatchSizes(int64_t full_size, int64_t seq_len, const std::optional<BatchRamp>& ramp);

  // The sequences of the step that follows `tokens`.
  int64_t after(int64_t tokens) const;
  // The token count `steps` later.
  int64_t tokens_after(int64_t tokens, int64_t steps) const;
  // How many more steps it takes to reach `goal`.
  int64_t steps_until(int64_t tokens, int64_t goal) const;
  // The token count from which batches are full; 0 without a ramp.
  int64_t ramp_end() const { return stages_.size() > 1 ? stages_[stages_.size() - 2].end : 0; }

 private:
  struct Stage {
    int64_t size;
    int64_t end;  // in tokens
  };

  int64_t steps_within(const Stage& stage, int64_t tokens, int64_t goal) const;

  int64_t seq_len_;
  std::vector<Stage> stages_;  // in order; the last has the full size and no end
};

}  // namespace lathe

// Both passes of the attention kernels over a packed projection of random values.
#pragma once

#include <fmt/core.h>

#include <vector>

#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe {

struct AttentionCase {
  int64_t time;
  HeadLayout layout;
  int64_t window = 0;
  int64_t chunk = 0;
  int64_t document = 0;  // the length of the documents in sequence b is b + 1 times this
  int64_t batch = 1;
  DType type = DType::bf16;
  bool wants_max_logits = true;

  // out, lse, dq, dk, dv, and max_logits if it is wanted.
  std::vector<Tensor> run(Device& on) const {
    const Tensor qkv = random_tensor(on, {batch, time, layout.width()}, 1, type);
    AttentionArgs args = packed_attention_args(qkv, layout);
    args.mask = {window, chunk, document_starts(on)};
    if (wants_max_logits) args.max_logits = random_tensor(on, args.lse.shape(), 3);
    on.attention_forward(args);
    const AttentionGradients d =
        packed_attention_gradients(empty_like(qkv), layout, random_tensor(on, args.out.shape(), 2, type));
    on.attention_backward(args, d);
    std::vector results{args.out, args.lse, d.dq, d.dk, d.dv};
    if (wants_max_logits) results.push_back(args.max_logits);
    return results;
  }

  void expect_matches(Device& on, Device& reference) const {
    SCOPED_TRACE(fmt::format("T={} D={} Dv={} window={} chunk={} document={}", time, layout.head_dim, layout.value_dim,
                             window, chunk, document));
    const std::vector<Tensor> got = run(on);
    const std::vector<Tensor> expected = run(reference);
    for (size_t i = 0; i < got.size(); ++i) {
      const double tolerance = got[i].dtype() == DType::bf16 ? 8e-3 : 1e-4;
      EXPECT_TRUE(is_close(got[i].to_floats(), expected[i].to_floats(), tolerance)) << "result " << i;
    }
  }

  Tensor document_starts(Device& on) const {
    if (document == 0) return {};
    std::vector<int32_t> starts(batch * time);
    for (int64_t i = 0; i < batch * time; ++i) {
      const int64_t length = (i / time + 1) * document;
      starts[i] = static_cast<int32_t>(i % time / length * length);
    }
    return Tensor::from_ints(on, {batch, time}, starts);
  }
};

}  // namespace lathe

#include "tests/device/op_cases.h"

#include <fmt/core.h>

#include "runtime/ops/experts.h"
#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/ops/tokens.h"
#include "runtime/tape.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using Cases = std::vector<OpCase>;

constexpr std::pair<Activation, const char*> kActivations[] = {{Activation::gelu, "gelu"},
                                                               {Activation::swiglu, "swiglu"},
                                                               {Activation::gelu_exact, "gelu_exact"},
                                                               {Activation::geglu, "geglu"},
                                                               {Activation::relu2, "relu2"}};

// Sizes come in three kinds: multiples of every vector width, odd ones, and ones that span several tiles.
void add_linear_cases(Cases& cases) {
  for (const auto [rows, in, out] : {std::array<int64_t, 3>{1, 1, 1}, {5, 7, 3}, {16, 32, 64}, {133, 70, 261}}) {
    const std::string size = fmt::format("{}x{}x{}", rows, in, out);
    cases.push_back({"linear " + size, {{2, rows, in}}, {{out, in}}, [](const Inputs& x, const Params& p) {
                       return linear(x[0], p[0]);
                     }});
    cases.push_back(
        {"linear with bias " + size, {{rows, in}}, {{out, in}, {out}}, [](const Inputs& x, const Params& p) {
           return linear(x[0], p[0], p[1]);
         }});
  }
}

void add_feed_forward_cases(Cases& cases) {
  for (const Activation kind : {Activation::gelu, Activation::swiglu}) {
    for (const auto [rows, width, hidden] :
         {std::array<int64_t, 3>{1, 16, 24}, {5, 7, 3}, {16, 32, 64}, {67, 38, 133}}) {
      const std::string name =
          fmt::format("feed_forward {} {}x{}x{}", is_gated(kind) ? "swiglu" : "gelu", rows, width, hidden);
      const int64_t up = is_gated(kind) ? 2 * hidden : hidden;
      const Shape tokens{1, rows, width};
      cases.push_back({name,
                       {tokens},
                       {{up, width}, {width, hidden}},
                       [kind](const Inputs& x, const Params& p) { return feed_forward(x[0], {p[0]}, kind, {p[1]}); },
                       0.3f});
      cases.push_back({name + " with biases and a residual",
                       {tokens, tokens},
                       {{up, width}, {up}, {width, hidden}, {width}},
                       [kind](const Inputs& x, const Params& p) {
                         return feed_forward(x[0], {p[0], p[1]}, kind, {p[2], p[3]}, x[1]);
                       },
                       0.3f});
    }
  }
  cases.push_back({"feed_forward whose residual is its input",
                   {{2, 4, 8}},
                   {{16, 8}, {8, 16}, {8}},
                   [](const Inputs& x, const Params& p) {
                     return feed_forward(x[0], {p[0]}, Activation::gelu, {p[1], p[2]}, x[0]);
                   },
                   0.3f});
}

void add_embedding_cases(Cases& cases) {
  for (const auto [tokens, vocab, width] : {std::array<int64_t, 3>{3, 11, 5}, {150, 7, 64}, {40, 300, 520}}) {
    cases.push_back({fmt::format("embedding {} of {}x{}", 2 * tokens, vocab, width),
                     {},
                     {{vocab, width}},
                     [tokens, vocab](const Inputs& /*x*/, const Params& p) {
                       return embedding(random_ids(p[0].value().device(), {2, tokens}, vocab, 1), p[0]);
                     }});
  }
}

void add_norm_cases(Cases& cases) {
  for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
    const auto params = [kind](const Params& p, size_t first) {
      return NormParams{kind, 1e-3f, p[first], kind == NormKind::layer ? p[first + 1] : Param()};
    };
    for (const auto [rows, width] : {std::array<int64_t, 2>{3, 13}, {70, 64}, {9, 776}, {2, 2051}}) {
      const std::string name = fmt::format("{} {}x{}", kind == NormKind::layer ? "layer" : "rms", rows, width);
      const Shape shape{1, rows, width};
      // The sum gives x a gradient by a second path, which the norm's kernel takes over.
      cases.push_back({"norm " + name, {shape}, {{width}, {width}}, [params](const Inputs& x, const Params& p) {
                         return x[0] + norm(x[0], params(p, 0));
                       }});
      cases.push_back(
          {"add_and_norm " + name, {shape, shape}, {{width}, {width}}, [params](const Inputs& x, const Params& p) {
             const auto [total, normed] = add_and_norm(x[0], x[1], params(p, 0));
             return total * 0.5f + normed;
           }});
    }
    for (const HeadLayout layout : {HeadLayout{3, 1, 6}, {4, 2, 32}}) {
      const Shape head{layout.head_dim};
      cases.push_back({fmt::format("norm_queries_and_keys D={}", layout.head_dim),
                       {{2, 5, layout.width()}},
                       {head, head, head, head},
                       [params, layout](const Inputs& x, const Params& p) {
                         return norm_queries_and_keys(x[0], layout, params(p, 0), params(p, 2));
                       }});
    }
  }
}

// Gains of 1 + w, no gain, and one norm over all heads, in a projection whose value heads have a size of their own.
void add_norm_variant_cases(Cases& cases) {
  for (const auto [rows, width] : {std::array<int64_t, 2>{3, 13}, {270, 64}}) {
    cases.push_back({fmt::format("norm with an offset {}x{}", rows, width),
                     {{rows, width}},
                     {{width}},
                     [](const Inputs& x, const Params& p) { return norm(x[0], {.weight = p[0], .offset = 1}); }});
  }
  const HeadLayout layout{4, 2, 8, 5};
  cases.push_back(
      {"norm_queries_and_keys without gains",
       {{2, 5, layout.width()}},
       {},
       [layout](const Inputs& x, const Params& /*p*/) { return norm_queries_and_keys(x[0], layout, {}, {}); }});
  cases.push_back({"norm_queries_and_keys over all heads",
                   {{2, 5, layout.width()}},
                   {{32}, {16}},
                   [layout](const Inputs& x, const Params& p) {
                     return norm_queries_and_keys(x[0], layout, {.weight = p[0]}, {.weight = p[1]});
                   }});
}

void add_partial_rope_cases(Cases& cases) {
  for (const HeadLayout layout : {HeadLayout{3, 1, 7, 3}, {2, 2, 48, 32}}) {
    cases.push_back({fmt::format("rope of a third of D={}, and attention", layout.head_dim),
                     {{2, 9, layout.width()}},
                     {},
                     [layout](const Inputs& x, const Params& /*p*/) {
                       const Tensor table =
                           rope_table(x[0].device(), 9, rope_frequencies(layout.head_dim / 3, 100), 1.25);
                       return causal_attention(rope(x[0], layout, table), layout);
                     }});
  }
}

void add_attention_cases(Cases& cases) {
  struct Size {
    int64_t batch, time;
    HeadLayout layout;
  };
  for (const auto [batch, time, layout] : {Size{1, 1, {1, 1, 2}},
                                           {2, 7, {3, 3, 6}},
                                           {2, 37, {4, 2, 16}},
                                           {1, 64, {2, 2, 32}},
                                           {2, 70, {2, 1, 64}},
                                           {1, 150, {1, 1, 64}},
                                           {1, 33, {3, 1, 128}},
                                           {1, 19, {1, 1, 200}}}) {
    const std::string name =
        fmt::format("B={} T={} H={} Hkv={} D={}", batch, time, layout.heads, layout.kv_heads, layout.head_dim);
    const Shape shape{batch, time, layout.width()};
    cases.push_back({"causal_attention " + name, {shape}, {}, [layout](const Inputs& x, const Params& /*p*/) {
                       return causal_attention(x[0], layout);
                     }});
    cases.push_back({"rope " + name, {shape}, {}, [layout, time](const Inputs& x, const Params& /*p*/) {
                       return rope(x[0], layout, rope_table(x[0].device(), time + 3, layout.head_dim, 100));
                     }});
  }

  // Separate q, k and v: with the tensor cores' head size, and then with two head sizes and each kind of mask.
  struct Masked {
    int64_t time, head_dim, value_dim, window, chunk, document;
  };
  for (const Masked size : {Masked{35, 32, 32, 0, 0, 0},
                            {7, 3, 5, 2, 0, 0},
                            {70, 24, 8, 9, 0, 0},
                            {70, 8, 40, 0, 20, 0},
                            {70, 32, 32, 40, 50, 13}}) {
    const auto run = [size](const Inputs& x, const Params& /*p*/) {
      AttentionMask mask{size.window, size.chunk};
      if (size.document > 0) {  // the second sequence has longer documents
        std::vector<int32_t> starts;
        for (const int64_t length : {size.document, 4 * size.document}) {
          for (int64_t t = 0; t < size.time; ++t) starts.push_back(static_cast<int32_t>(t - t % length));
        }
        mask.document_starts = Tensor::from_ints(x[0].device(), {2, size.time}, starts);
      }
      return causal_attention(x[0], x[1], x[2], {.scale = 0.2f, .mask = mask});
    };
    cases.push_back(
        {fmt::format("causal_attention D={} Dv={} window={} chunk={}", size.head_dim, size.value_dim, size.window,
                     size.chunk),
         {{2, size.time, 2, size.head_dim}, {2, size.time, 1, size.head_dim}, {2, size.time, 1, size.value_dim}},
         {},
         run});
  }
}

void add_activation_cases(Cases& cases) {
  for (const auto& [activation, name] : kActivations) {
    const Activation kind = activation;
    for (const Shape& shape : {Shape{3, 14}, Shape{2, 9, 128}, Shape{17, 2062}}) {
      // Scaling reaches the tails, and lets the backward kernel work in place.
      cases.push_back(
          {fmt::format("{} {}", name, to_string(shape)), {shape}, {}, [kind](const Inputs& x, const Params& /*p*/) {
             return activate(x[0] * 4.0f, kind);
           }});
    }
  }
}

void add_head_cases(Cases& cases) {
  for (const auto [tokens, vocab, padded] : {std::array<int64_t, 3>{3, 5, 5}, {70, 50, 64}, {9, 2500, 2560}}) {
    cases.push_back({fmt::format("head_loss {} tokens of {} in {}", tokens, vocab, padded),
                     {{1, tokens, 16}},
                     {{padded, 16}},
                     [tokens, vocab](const Inputs& x, const Params& p) {
                       return head_loss(x[0], p[0], random_ids(x[0].device(), {1, tokens}, vocab, 2), vocab);
                     },
                     0.3f});
    for (const LogitCap cap : {LogitCap{}, {2, LogitCap::Kind::tanh}, {2, LogitCap::Kind::sqrt}}) {
      const auto run = [=](const Inputs& x, const Params& p) {
        const Tensor targets = look_ahead(random_ids(x[0].device(), {1, tokens}, vocab, 2), 1, -1);
        return head_losses(x[0], p[0], targets, vocab, {p[1], cap, 0.05f, 0.5f}).total;
      };
      cases.push_back(
          {fmt::format("head_losses of {} with the cap {} of kind {}", vocab, cap.limit, static_cast<int>(cap.kind)),
           {{1, tokens, 16}},
           {{padded, 16}, {padded}},
           run,
           0.3f});
    }
  }
}

// Routes that do not depend on a case's inputs. Expert 1 gets no token, and the last one every token.
Routes uneven_routes(Device& device, int64_t time, int64_t experts, int64_t top_k) {
  std::vector<float> bias(experts);
  bias[1] = -100;
  bias.back() = 100;
  return choose_experts(random_tensor(device, {2, time, experts}, 3), Tensor::from_floats(device, {experts}, bias),
                        top_k);
}

void add_expert_cases(Cases& cases) {
  struct Size {
    int64_t time, experts, top_k, in, out;
  };
  for (const Size s : {Size{1, 3, 1, 1, 1}, {5, 4, 2, 7, 3}, {9, 9, 3, 16, 8}, {70, 4, 2, 72, 136}}) {
    const std::string size = fmt::format("T={} E={} K={} {}x{}", s.time, s.experts, s.top_k, s.in, s.out);
    const auto routes = [s](const Inputs& x) { return uneven_routes(x[0].device(), s.time, s.experts, s.top_k); };
    const int64_t rows = 2 * s.time * s.top_k;
    cases.push_back({"dispatch_tokens " + size, {{2, s.time, s.in}}, {}, [=](const Inputs& x, const Params& /*p*/) {
                       return dispatch_tokens(x[0], routes(x));
                     }});
    cases.push_back({"dispatch_tokens with gates " + size,
                     {{2, s.time, s.in}, {2, s.time, s.top_k}},
                     {},
                     [=](const Inputs& x, const Params& /*p*/) {
                       return dispatch_tokens(x[0], cast(x[1], DType::f32), routes(x));
                     }});
    cases.push_back(
        {"combine_experts without gates " + size, {{rows, s.out}}, {}, [=](const Inputs& x, const Params& /*p*/) {
           return combine_experts(x[0], routes(x));
         }});
    cases.push_back({"expert_linear " + size,
                     {{rows, s.in}},
                     {{2 * s.experts, s.out, s.in}},
                     [=](const Inputs& x, const Params& p) { return expert_linear(x[0], p[0], routes(x)); }});
    // Scaling lets the backward kernel work in place.
    cases.push_back({"combine_experts " + size,
                     {{rows, s.out}, {2, s.time, s.experts}},
                     {},
                     [=](const Inputs& x, const Params& /*p*/) {
                       return combine_experts(x[0] * 2.0f, chosen_scores(cast(x[1], DType::f32), routes(x)), routes(x));
                     }});
  }
  cases.push_back({"linear_to_fp32", {{2, 5, 24}}, {{7, 24}}, [](const Inputs& x, const Params& p) {
                     return linear_to_fp32(x[0], p[0]);
                   }});
}

void add_general_cases(Cases& cases) {
  const auto add = [&](const std::string& name, std::vector<Shape> inputs, Tensor (*run)(const Inputs&)) {
    cases.push_back({name, std::move(inputs), {}, [run](const Inputs& x, const Params& /*p*/) { return run(x); }});
  };
  add("add", {{5, 64}, {5, 64}}, [](const Inputs& x) { return x[0] + x[1]; });
  add("add to itself", {{1031}}, [](const Inputs& x) { return x[0] + x[0] + x[0]; });
  add("subtract, broadcasting", {{3, 1, 5}, {4, 1}}, [](const Inputs& x) { return x[0] - x[1]; });
  add("multiply by a row", {{2, 9, 32}, {32}}, [](const Inputs& x) { return x[0] * x[1]; });
  add("multiply by a column", {{9, 600}, {9, 1}}, [](const Inputs& x) { return x[0] * x[1]; });
  add("matmul", {{5, 7}, {7, 3}}, [](const Inputs& x) { return matmul(x[0], x[1]); });
  add("matmul of vectors", {{6, 1}, {1, 4}}, [](const Inputs& x) { return matmul(x[0], x[1]); });
  add("batched matmul of views", {{3, 16, 9}, {3, 12, 24}},
      [](const Inputs& x) { return matmul(transpose(x[0]), transpose(slice(x[1], 2, 3, 19))); });
  add("softmax", {{4, 3, 37}}, [](const Inputs& x) { return softmax(x[0]); });
  add("normalize_sum of a sigmoid", {{4, 3, 9}}, [](const Inputs& x) { return normalize_sum(sigmoid(x[0])); });
  add("log_sum_exp", {{5, 37}}, [](const Inputs& x) { return log_sum_exp(x[0] * 2.0f); });
  add("sum over the middle", {{3, 50, 7}}, [](const Inputs& x) { return sum(x[0], 1); });
  add("sum over the last", {{5, 300}}, [](const Inputs& x) { return sum(x[0], -1); });
  add("sum of all", {{4, 6}}, [](const Inputs& x) { return sum(x[0] * x[0]); });
  add("reshape a transpose", {{2, 3, 4}}, [](const Inputs& x) { return reshape(transpose(x[0], 0, 2), {6, -1}); });
  add("concat", {{3, 2, 5}, {3, 1, 16}},
      [](const Inputs& x) { return concat({x[0], x[1].expanded({3, 2, 16}), x[0]}); });
  add("cap_logits", {{7, 9}}, [](const Inputs& x) { return cap_logits(x[0], {1.5f, LogitCap::Kind::sqrt}); });
  add("cast", {{7, 9}}, [](const Inputs& x) { return cast(x[0] * x[0], DType::f32); });
  cases.push_back({"use a parameter twice", {{4, 8}}, {{8}}, [](const Inputs& x, const Params& p) {
                     return x[0] * use(p[0]) + use(p[0]);
                   }});
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const Cases all = [] {
    Cases cases;
    for (const auto add : {add_linear_cases, add_feed_forward_cases, add_embedding_cases, add_norm_cases,
                           add_norm_variant_cases, add_partial_rope_cases, add_attention_cases, add_activation_cases,
                           add_head_cases, add_expert_cases, add_general_cases}) {
      add(cases);
    }
    return cases;
  }();
  return all;
}

OpInstance::OpInstance(const OpCase& op_case, Device& device, DType type) : op(op_case) {
  for (const Shape& shape : op.params) {
    const std::string name = fmt::format("parameter {}", params.size());
    params.push_back(weights.resident_block().add({.name = name, .shape = shape, .init = {.std = op.param_std}}));
  }
  weights.allocate(device, {.compute = type});
  weights.initialize(1);
  for (const Shape& shape : op.inputs) inputs.push_back(random_tensor(device, shape, 10 + inputs.size(), type));
}

std::vector<std::vector<float>> OpInstance::forward_and_backward(int passes) {
  std::vector<std::vector<float>> results;
  for (int pass = 0; pass < passes; ++pass) {
    Tape tape(0.5f);
    Inputs watched;
    for (const Tensor& input : inputs) watched.push_back(tape.watch(input));
    const Tensor y = op.run(watched, params);
    results = {y.to_floats()};
    if (y.dims() == 0) {
      tape.backward(y);
    } else {
      tape.backward(y, random_tensor(y.device(), y.shape(), 20 + pass, y.dtype()));
    }
    for (const Tensor& input : watched) results.push_back(tape.gradient(input).to_floats());
  }
  weights.store().finish_gradients();
  for (const Shard& shard : weights.store().shards()) results.push_back(shard.grad.to_floats());
  return results;
}

}  // namespace lathe

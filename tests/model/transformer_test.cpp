#include "model/transformer.h"

#include <gtest/gtest.h>

#include <cmath>

#include "model/activations.h"
#include "model/generate.h"
#include "runtime/gradcheck.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"
#include "tests/model/small_model.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"

namespace lathe::model_test {
namespace {

TEST(Transformer, PresetsHaveThePublishedSizes) {
  EXPECT_EQ(parameter_count("{arch: gpt2, vocab_size: 50257, layers: 12, dim: 768, heads: 12}", 1024), 124'439'808);
  EXPECT_EQ(
      parameter_count("{arch: llama, vocab_size: 128256, layers: 32, dim: 4096, heads: 32, kv_heads: 8, hidden: 14336}",
                      8192),
      8'030'261'248);
  EXPECT_EQ(parameter_count("{arch: qwen3, vocab_size: 151936, layers: 28, dim: 1024, heads: 16, kv_heads: 8, "
                            "head_dim: 128, hidden: 3072, tie_embeddings: true}",
                            4096),
            596'049'920);
}

TEST(Transformer, GradientsMatchFiniteDifferences) {
  for (const char* keys : {"arch: gpt2, qk_norm: true", "arch: llama, bias: true",
                           "arch: qwen3, kv_heads: 2, head_dim: 6, tie_embeddings: true"}) {
    SmallModel small(keys);
    const GradcheckResult result = gradcheck([&](const std::vector<Tensor>& x) { return small.model.loss(x[0], x[1]); },
                                             {random_ids(cpu(), {2, 6}, 19, 1), random_ids(cpu(), {2, 6}, 19, 2)},
                                             &small.weights, {.step = 4e-3f, .samples = 6});
    EXPECT_TRUE(result.passed) << keys << ": " << result.worst;
  }
}

TEST(Transformer, TheLossIsTheCrossEntropyOfTheLogits) {
  const SmallModel small("arch: gpt2");
  const Tensor tokens = random_ids(cpu(), {2, 8}, 19, 1);
  const Tensor targets = random_ids(cpu(), {2, 8}, 19, 2);
  const Tensor logits = small.model.logits(tokens);
  ASSERT_EQ(logits.shape(), (Shape{2, 8, 19})) << "padding does not show";
  double total = 0;
  for (int64_t i = 0; i < 16; ++i) {
    const std::vector<float> row = logits.at(i / 8).at(i % 8).to_floats();
    double exps = 0;
    for (const float z : row) exps += std::exp(z);
    total += std::log(exps) - row[targets.to_ints()[i]];
  }
  EXPECT_NEAR(small.model.loss(tokens, targets).item(), total / 16, 1e-5);
  EXPECT_TRUE(is_close(small.model.next_token_logits(tokens).to_floats(), logits.sliced(1, 7, 8).to_floats(), 1e-5));
}

TEST(Transformer, APositionSeesOnlyThoseBeforeIt) {
  for (const char* keys : {"arch: gpt2", "arch: qwen3"}) {
    const SmallModel small(keys);
    const auto logits = [&](const std::vector<int32_t>& tokens, int64_t begin, int64_t end) {
      return small.model.logits(Tensor::from_ints(cpu(), {1, std::ssize(tokens)}, tokens))
          .sliced(1, begin, end)
          .to_floats();
    };
    EXPECT_TRUE(is_close(logits({1, 2, 3}, 0, 3), logits({1, 2, 3, 4, 5}, 0, 3), 1e-5));
    EXPECT_FALSE(is_close(logits({1, 2, 3}, 2, 3), logits({2, 1, 3}, 2, 3), 1e-3));
  }
}

TEST(Transformer, ACopyOfAKvCacheGoesItsOwnWay) {
  const SmallModel small("arch: llama");
  const auto ids = [](const std::vector<int32_t>& x) { return Tensor::from_ints(cpu(), {1, std::ssize(x)}, x); };
  KvCache first;
  small.model.next_token_logits(ids({1, 2, 3}), first);
  small.model.next_token_logits(ids({4}), first);  // it now has room to spare
  KvCache second = first;
  small.model.next_token_logits(ids({5}), first);
  small.model.next_token_logits(ids({9}), second);
  EXPECT_TRUE(is_close(small.model.next_token_logits(ids({6}), first).to_floats(),
                       small.model.next_token_logits(ids({1, 2, 3, 4, 5, 6})).to_floats(), 1e-5));
}

TEST(Transformer, EveryKeyChangesTheLossOrItsParameters) {
  const auto fingerprint = [](const std::string& keys) {
    const SmallModel small(keys);
    const Tensor tokens = random_ids(cpu(), {2, 8}, 19, 1);
    return std::pair(small.model.loss(tokens, tokens).item(), small.weights.registry().parameter_count());
  };
  for (const char* key :
       {"arch: gpt2",  "arch: qwen3",   "vocab_size: 20",       "layers: 1",     "dim: 8",
        "heads: 2",    "kv_heads: 2",   "head_dim: 2",          "hidden: 8",     "activation: gelu",
        "norm: layer", "norm_eps: 0.1", "positions: learned",   "rope_theta: 5", "rope_scaling: {original_seq_len: 4}",
        "bias: true",  "qk_norm: true", "tie_embeddings: true", "init_std: 0.2", "scale_residual_init: true"}) {
    EXPECT_NE(fingerprint(key), fingerprint("")) << key;
  }
}

TEST(Transformer, BadShapesAreRefusedWithValuesThatWouldFit) {
  const auto error_of = [](const std::string& yaml) { return input_error_of([&] { config_of(yaml); }); };
  EXPECT_EQ(error_of("dim: 96\nheads: 12\nkv_heads: 5"),
            "test:3: model.kv_heads = 5 does not divide model.heads = 12; use 1, 2, 3, 4, 6 or 12");
  EXPECT_TRUE(mentions(error_of("{dim: 10, heads: 4}"), {"does not divide model.dim = 10", "use 1 or 5, or"}));
  EXPECT_TRUE(mentions(error_of("{dim: 2, heads: 4}"), {"does not divide model.dim = 2"}));
  EXPECT_TRUE(mentions(error_of("{dim: 12, heads: 4}"), {"model.head_dim = 3 is odd"}));
  EXPECT_TRUE(mentions(error_of("{max_seq_len: 4}"), {"train.seq_len = 8"}));
  EXPECT_TRUE(mentions(error_of("{arch: gpt2, rope_theta: 5}"), {"no effect"}));
}

struct StepMemory {
  int64_t peak;
  int64_t later_system_allocations;
};

StepMemory memory_of(SmallModel& small, int64_t seq_len) {
  CachingAllocator& allocator = cpu().allocator();
  const Tensor tokens = random_ids(cpu(), {4, seq_len}, 19, 1);
  const auto step = [&] {
    Tape tape;
    tape.backward(small.model.loss(tokens, tokens));
  };
  allocator.release_cached();
  step();
  const MemoryStats before = allocator.stats();
  allocator.reset_peak();
  step();
  step();
  return {allocator.stats().peak_bytes_in_use - before.bytes_in_use,
          allocator.stats().system_allocations - before.system_allocations};
}

TEST(Transformer, ActivationMemoryIsAsEstimatedAndIsReused) {
  for (const char* arch : {"gpt2", "qwen3"}) {
    for (const bool recompute : {false, true}) {
      SmallModel small(std::string("layers: 8, dim: 64, heads: 2, hidden: 192, arch: ") + arch, 512);
      small.model.set_recompute(recompute);
      const StepMemory measured = memory_of(small, 512);
      const auto estimate =
          activations_of(small.model.config(), {0, 9}, {.tokens = int64_t{4} * 512, .recompute = recompute}).peak;
      EXPECT_NEAR(static_cast<double>(measured.peak) / estimate, 1, 0.08) << arch << " " << recompute;
      EXPECT_EQ(measured.later_system_allocations, 0);
    }
  }
}

TEST(Transformer, CountsFlopsAsThePalmPaperDoes) {
  // 6 N + 12 L H D T, where N counts the matrices and the head.
  const ModelConfig gpt2 = config_of("{arch: gpt2, vocab_size: 50257, layers: 12, dim: 768, heads: 12}", 1024);
  EXPECT_EQ(training_flops_per_token(gpt2, 1024), 6.0 * (12 * 12 * 768 * 768 + 50257 * 768) + 12.0 * 12 * 768 * 1024);
}

// The layers' costs count attention without its mask, and ops count what they compute: half of the scores, and 3.5
// times the forward pass in all, since the backward pass recomputes them.
TEST(Transformer, TheCostOfEachLayerIsWhatItsOpsCount) {
  constexpr int64_t kTime = 8;
  for (const char* keys :
       {"arch: gpt2", "arch: qwen3, kv_heads: 2",
        "moe: {experts: 4, top_k: 2, shared_experts: 1, dense_layers: 1, dense_hidden: 40}",
        "arch: deepseek_v3, value_dim: 3, latent: {query_rank: 5}, mtp: {layers: 2}, moe: {experts: 4, top_k: 2}"}) {
    const SmallModel small(std::string("vocab_size: 64, ") + keys);
    const ModelConfig& config = small.model.config();
    const Tensor tokens = random_ids(cpu(), {1, kTime}, 64, 1);
    Profiler profiler(cpu());
    Tape tape;
    tape.backward(small.model.objective(tokens, tokens).total);
    double with_weights = 0;
    double attention = 0;
    for (const SpanEvent& op : profiler.take_events())
      (op.name.name == "attention" ? attention : with_weights) += op.flops;
    const double per_key = training_flops_per_token(config, 1) - training_flops_per_token(config, 0);
    EXPECT_DOUBLE_EQ(with_weights / kTime, training_flops_per_token(config, 0)) << keys;
    EXPECT_DOUBLE_EQ(attention / kTime, per_key * (kTime + 1) / 2 * 3.5 / 3) << keys;
  }
}

// Rotary positions are relative, so it does not matter where in the sequence a document starts.
TEST(Transformer, PackedDocumentsGetTheLogitsThatTheyGetAlone) {
  SmallModel small("arch: llama");
  const Tensor tokens = Tensor::from_ints(cpu(), {1, 8}, std::vector<int32_t>{5, 9, 2, 18, 7, 7, 1, 12});
  const std::vector<float> alone = small.model.logits(contiguous(tokens.sliced(1, 3, 8))).to_floats();
  EXPECT_FALSE(is_close(small.model.logits(tokens).sliced(1, 3, 8).to_floats(), alone, 1e-2));
  small.model.set_document_mask(18);
  EXPECT_TRUE(is_close(small.model.logits(tokens).sliced(1, 3, 8).to_floats(), alone, 1e-5));
}

TEST(Sampling, DrawsFromTheTemperedAndTruncatedDistribution) {
  const std::vector<float> logits{std::log(0.1f), std::log(0.6f), std::log(0.3f)};
  const auto shares = [&](const Sampling& sampling) {
    std::vector<float> counts(3);
    for (int i = 0; i < 4600; ++i)
      counts[sample_token(logits, sampling, (static_cast<float>(i) + 0.5f) / 4600)] += 1 / 4600.0f;
    return counts;
  };
  EXPECT_TRUE(is_close(shares({}), {0.1f, 0.6f, 0.3f}, 1e-3));
  EXPECT_TRUE(is_close(shares({.temperature = 0.5f}), {1 / 46.0f, 36 / 46.0f, 9 / 46.0f}, 1e-3));
  EXPECT_TRUE(is_close(shares({.temperature = 0}), {0, 1, 0}, 1e-3));
  EXPECT_TRUE(is_close(shares({.top_k = 2}), {0, 2 / 3.0f, 1 / 3.0f}, 1e-3));
  EXPECT_TRUE(is_close(shares({.top_p = 0.65f}), {0, 2 / 3.0f, 1 / 3.0f}, 1e-3));
}

TEST(Generation, IsSeededSlidesPastTheContextAndNeverDrawsPadding) {
  const SmallModel small("arch: gpt2");
  const auto run = [&](uint64_t seed) { return generate(small.model, {1, 2}, 60, {.temperature = 10, .seed = seed}); };
  const std::vector<int32_t> tokens = run(1);
  EXPECT_EQ(tokens.size(), 60);
  EXPECT_LT(*std::max_element(tokens.begin(), tokens.end()), 19);
  EXPECT_EQ(run(1), tokens);
  EXPECT_NE(run(2), tokens);
  EXPECT_EQ(generate(small.model, {1}, 9, {}, [](int32_t /*token*/) { return false; }).size(), 1);
  EXPECT_TRUE(mentions(input_error_of([&] { generate(small.model, {19}, 1, {}); }), {"token 19"}));
}

}  // namespace
}  // namespace lathe::model_test

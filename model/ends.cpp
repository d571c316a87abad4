#include "model/ends.h"

#include <string>

#include "runtime/base/require.h"
#include "runtime/ops/block.h"
#include "runtime/ops/general.h"

namespace lathe {

Tensor Embedding::operator()(const Tensor& tokens, int64_t first_position) const {
  LATHE_REQUIRE(tokens.dims() == 2 && first_position + tokens.size(1) <= max_seq_len_,
                "the model takes tokens [B, T] up to max_seq_len = {}, not {} from position {}", max_seq_len_,
                describe(tokens), first_position);
  const auto look_up = [&](const Tensor& ids) {
    Tensor x = embedding(ids, table_);
    if (scale_ != 1) x = x * scale_;
    if (positions_) x = x + slice(use(positions_), 0, first_position, first_position + ids.size(1));
    return norm_.weight ? norm_(x) : x;
  };
  return run_block(params_, look_up, tokens);
}

HeadLosses Head::losses(const Tensor& normed, const Tensor& targets, float z_loss, float weight) const {
  return head_losses(scaled(normed), weight_, targets, vocab_size_, {bias_, cap_, z_loss, weight});
}

Tensor Head::logits(const Tensor& normed) const {
  return cap_logits(cast(slice(linear(scaled(normed), weight_, bias_), -1, 0, vocab_size_), DType::f32), cap_);
}

Tensor Head::scaled(const Tensor& normed) const { return scale_ == 1 ? normed : normed * scale_; }

namespace {

// Rows of zeros that align every row of logits, which GPU matmuls need for speed. They get no probability.
constexpr int64_t kVocabularyMultiple = 64;

ParamBlock widened(const ParamBlock& block, const ModelConfig& config) {
  return block.grown({.width = config.growth().width});
}

// A weight that several blocks use must be in the resident one.
ParamBlock home(const ParamBlock& own, bool is_shared, const ModelConfig& config) {
  return is_shared ? widened(own.weights().resident_block(), config) : own;
}

ParamInfo embedding_table(const std::string& name, int64_t rows, const ModelConfig& config) {
  return {name, {rows, config.dim}, Role::embedding, {.std = config.init == InitKind::fan_in ? 1 : config.init_std}};
}

// Its std is the base model's: logit_scale() makes up for the width.
ParamInfo head_matrix(const ModelConfig& config) {
  const float std =
      config.init == InitKind::fan_in ? matrix_std(config, config.base_dim.value_or(config.dim)) : config.init_std;
  return {"head.weight", {config.vocab_size, config.dim}, Role::head, {.std = config.zero_init ? 0 : std}};
}

}  // namespace

Embedding::Embedding(Weights& weights, const ModelConfig& config)
    : params_(widened(weights.add_block("input"), config)),
      table_(home(params_, config.tie_embeddings || config.mtp, config)
                 .add(embedding_table("embedding.weight", config.vocab_size, config), kVocabularyMultiple)),
      positions_(config.positions == Positions::learned
                     ? params_.add(embedding_table("positions.weight", config.max_seq_len, config))
                     : Param()),
      norm_(config.embedding_norm ? Norm(params_, "embedding_norm", config.dim, config) : Norm()),
      scale_(config.embedding_scale),
      max_seq_len_(config.max_seq_len) {}

Head::Head(Weights& weights, const ModelConfig& config, const Embedding& embedding)
    : params_(widened(weights.add_block("output"), config)),
      final_norm_(params_, "final_norm", config.dim, config),
      vocab_size_(config.vocab_size),
      scale_(config.logit_scale()),
      cap_(config.logit_cap) {
  const ParamBlock block = home(params_, config.mtp.has_value(), config);
  weight_ = config.tie_embeddings ? embedding.table() : block.add(head_matrix(config), kVocabularyMultiple);
  if (config.head_bias) bias_ = block.add({"head.bias", {config.vocab_size}, Role::bias}, kVocabularyMultiple);
}

}  // namespace lathe

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/config/section.h"
#include "runtime/kernels.h"
#include "runtime/registry.h"

namespace lathe {

// A list of 0 and 1 that repeats over the layers.
struct LayerPattern {
  std::vector<size_t> flags{1};

  bool has(int64_t layer) const { return flags.at(layer % flags.size()) != 0; }
};

enum class Positions : uint8_t { learned, rotary };

// Slows the rotary frequencies by up to `factor`, for a longer context. attention/rope.cpp has the maths.
struct RopeScaling {
  enum class Kind : uint8_t { llama3, linear, yarn };

  double factor = 8;
  double low_freq_factor = 1;  // these two are llama3's
  double high_freq_factor = 4;
  int64_t original_seq_len = 8192;
  Kind kind = Kind::llama3;
  double beta_fast = 32;  // these three are yarn's
  double beta_slow = 1;
  double magnitude = 1;
};

// Queries and keys are normalized by head, over all heads together, or by head without a gain.
enum class QkNormKind : uint8_t { head, whole, plain };

// In a layer without rotary positions, the query at p is multiplied by 1 + scale ln(1 + floor((p + 1) / every)).
struct QueryGrowth {
  int64_t every = 8192;
  double scale = 0.1;
};

// Latent attention makes keys and values from a narrow vector, and queries too unless query_rank is 0.
struct LatentConfig {
  int64_t query_rank = 0;
  int64_t kv_rank = 0;
};

// Multi-token prediction: further blocks, each of which predicts one token further ahead.
struct MtpConfig {
  int64_t layers = 1;
  float weight = 0.3f;
};

// Where a branch f has its norms: x + f(N(x)), x + N(f(x)), or x + N(f(N(x))).
enum class NormPlace : uint8_t { pre, post, both };
enum class InitKind : uint8_t { normal, fan_in };

enum class RouterScores : uint8_t { softmax, sigmoid };
// The tokens among which the balancing loss asks for an even load.
enum class AuxScope : uint8_t { sequence, micro_batch };

// An MoE (mixture-of-experts) layer in place of the MLP. Each expert is an MLP of width ModelConfig::hidden.
struct MoeConfig {
  int64_t experts = 8;
  int64_t top_k = 2;
  RouterScores scores = RouterScores::softmax;
  bool renormalize = true;     // the chosen experts' weights sum to 1
  float routed_scale = 1;      // multiplies those weights
  int64_t shared_experts = 0;  // which see every token, with weight 1
  int64_t dense_layers = 0;    // the first layers keep a plain MLP, of width dense_hidden
  int64_t dense_hidden = 0;

  float aux_loss = 0.01f;  // the weight of the balancing loss
  AuxScope aux_scope = AuxScope::sequence;
  float z_loss = 0;           // the weight of the router's squared log-sum-exp
  float bias_rate = 0;        // how far a step moves each expert's routing bias
  bool routing_bias = false;  // keeps that bias even when bias_rate is 0

  int64_t groups = 1;  // of consecutive experts; a token chooses within its top_groups best
  int64_t top_groups = 1;
  bool weigh_inputs = false;  // expert(g x) in place of g expert(x)
  LayerPattern layers{};      // where it has 0, a layer keeps a plain MLP too

  bool has_routing_bias() const { return routing_bias || bias_rate > 0; }
};

// The shape of a transformer, and its independent switches. The defaults are the llama preset's.
struct ModelConfig {
  int64_t vocab_size = 256;
  int64_t layers = 4;
  int64_t dim = 128;
  int64_t heads = 4;
  int64_t kv_heads = 4;
  int64_t head_dim = 32;
  int64_t hidden = 384;
  int64_t max_seq_len = 128;  // the context: rows of a learned position table, and the window when generating

  NormKind norm = NormKind::rms;
  Positions positions = Positions::rotary;
  Activation activation = Activation::swiglu;
  bool bias = false;
  bool qk_norm = false;
  bool tie_embeddings = false;

  float norm_eps = 1e-5f;
  double rope_theta = 10000;
  float init_std = 0.02f;
  bool scale_residual_init = false;  // divides the std of projections into the residual stream by sqrt(2 layers)

  std::optional<RopeScaling> rope_scaling{};
  std::optional<MoeConfig> moe{};

  // Attention.
  std::optional<int64_t> value_dim{};  // these two are head_dim if absent
  std::optional<int64_t> rope_dim{};
  std::optional<double> attention_scale{};  // 1 / sqrt(head_dim) if absent
  int64_t window = 0;                       // as in AttentionMask, in the local layers
  int64_t chunk = 0;
  LayerPattern local_layers{};
  LayerPattern rope_layers{};
  std::optional<double> local_rope_theta{};  // with it, the local layers also ignore rope_scaling
  QkNormKind qk_norm_kind = QkNormKind::head;
  LayerPattern qk_norm_layers{};
  std::optional<QueryGrowth> query_growth{};
  std::optional<LatentConfig> latent{};

  // The block.
  std::optional<bool> qkv_bias{};  // these three follow `bias` if absent
  std::optional<bool> out_bias{};
  std::optional<bool> mlp_bias{};
  NormPlace norm_place = NormPlace::pre;
  bool norm_offset = false;  // every gain is 1 + its weight
  bool parallel_residual = false;

  // The two ends.
  float embedding_scale = 1;
  bool embedding_norm = false;
  bool head_bias = false;
  LogitCap logit_cap{};
  float z_loss = 0;  // the weight of the logits' squared log-sum-exp
  std::optional<MtpConfig> mtp{};

  InitKind init = InitKind::normal;
  bool zero_init = false;  // projections into the residual stream, and an untied head, start at zero
  // The model whose settings were tuned; this one if absent.
  std::optional<int64_t> base_dim{};
  std::optional<int64_t> base_layers{};

  HeadLayout head_layout() const { return {heads, kv_heads, head_dim, value_dim.value_or(head_dim)}; }
  int64_t rotary_dim() const { return rope_dim.value_or(head_dim); }
  bool has_qkv_bias() const { return qkv_bias.value_or(bias); }
  bool has_out_bias() const { return out_bias.value_or(bias); }
  bool has_mlp_bias() const { return mlp_bias.value_or(bias); }

  bool has_rope(int64_t layer) const { return positions == Positions::rotary && rope_layers.has(layer); }
  bool has_qk_norm(int64_t layer) const { return qk_norm && qk_norm_layers.has(layer); }
  AttentionMask mask(int64_t layer) const {
    return local_layers.has(layer) ? AttentionMask{window, chunk} : AttentionMask{};
  }
  bool has_experts(int64_t layer) const { return moe && layer >= moe->dense_layers && moe->layers.has(layer); }
  // The width of the MLP in a layer without experts.
  int64_t dense_hidden() const { return moe ? moe->dense_hidden : hidden; }
  // Of the `layers`, those with experts.
  int64_t moe_layers() const;
  int64_t mtp_layers() const { return mtp ? mtp->layers : 0; }

  Growth growth() const;
  // These keep the size of a step's effect as the model grows: 1 / width on the final norm's output, and 1 / depth on
  // each residual branch.
  float logit_scale() const { return static_cast<float>(1 / growth().width); }
  float branch_scale() const { return static_cast<float>(1 / growth().depth); }
};

// What the rest of a run's configuration implies for keys that the `model` section leaves out.
struct ModelDefaults {
  std::optional<int64_t> vocab_size;  // from the data; without it the key is required
  int64_t seq_len = 128;
};

// Reads and checks a `model` section: the preset named by `arch`, then the keys that change it.
ModelConfig read_model_config(Section& keys, const ModelDefaults& defaults);

}  // namespace lathe

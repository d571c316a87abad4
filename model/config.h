#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/config/section.h"
#include "runtime/kernels.h"

namespace lathe {

enum class Positions : uint8_t { learned, rotary };

// Llama 3's stretch of the rotary frequencies. Wavelengths above original_seq_len / low_freq_factor grow by `factor`,
// those below original_seq_len / high_freq_factor stay, and those between are blended.
struct RopeScaling {
  double factor = 8;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_seq_len = 8192;
};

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

  HeadLayout head_layout() const { return {heads, kv_heads, head_dim}; }
  // The first layers have a plain MLP of this width, and the rest have experts.
  int64_t dense_layers() const { return moe ? moe->dense_layers : layers; }
  int64_t dense_hidden() const { return moe ? moe->dense_hidden : hidden; }
  int64_t moe_layers() const { return layers - dense_layers(); }
};

// What the rest of a run's configuration implies for keys that the `model` section leaves out.
struct ModelDefaults {
  std::optional<int64_t> vocab_size;  // from the data; without it the key is required
  int64_t seq_len = 128;
};

// Reads and checks a `model` section: the preset named by `arch`, then the keys that change it.
ModelConfig read_model_config(Section& keys, const ModelDefaults& defaults);

// The D/2 rotary frequencies, after any scaling.
std::vector<double> rope_frequencies(const ModelConfig& config);

}  // namespace lathe

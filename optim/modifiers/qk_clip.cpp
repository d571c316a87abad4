#include "optim/modifiers/qk_clip.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "optim/modifiers/scale_chunks.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

int64_t head_rows(const ParamInfo& param) { return param.rows() / param.heads; }

int key_of(const std::vector<ParamInfo>& params, int index) {
  const ParamInfo& query = params[index];
  const auto key = std::find_if(params.begin() + index + 1, params.end(), [](const ParamInfo& next) {
    return next.role == Role::key || next.role == Role::query;
  });
  if (key == params.end() || key->role != Role::key) {
    reject("optimizer.qk_clip needs a key for {}; declare one after it, and before the next query", query.name);
  }
  if (query.heads % key->heads != 0 || head_rows(*key) > head_rows(query) || query.units() * key->units() != 1) {
    reject("optimizer.qk_clip cannot pair {}, {} in {} heads, with {}, {} in {} heads; correct their heads", query.name,
           to_string(query.shape), query.heads, key->name, to_string(key->shape), key->heads);
  }
  return static_cast<int>(key - params.begin());
}

// -1 if there is none.
int bias_of(const std::vector<ParamInfo>& params, const ParamInfo& weight) {
  if (!weight.name.ends_with(".weight")) return -1;
  const std::string name = weight.name.substr(0, weight.name.rfind('.')) + ".bias";
  const auto bias = std::ranges::find(params, name, &ParamInfo::name);
  return bias != params.end() && bias->numel() == weight.rows() ? static_cast<int>(bias - params.begin()) : -1;
}

void check_can_be_scaled(const ParamInfo& param, const ParamSettings& own) {
  if (own.rule == nullptr) {
    reject(
        "optimizer.qk_clip would scale {}, which is frozen; train it, freeze both the query and the key, or give the "
        "other the whole factor with optimizer.qk_clip_alpha",
        param.name);
  }
  if (own.modifiers.hyperball) {
    reject("optimizer.hyperball_roles would undo what optimizer.qk_clip does to {}; remove {}, or the clip", param.name,
           name_of(param.role));
  }
  if (own.rule->traits.tracks_its_path) {
    reject("optimizer.qk_clip would move {}, whose path {} keeps its own account of; remove it, or use another rule",
           param.name, own.rule->name);
  }
}

}  // namespace

QkClip::QkClip(const OptimizerConfig& config, const Registry& registry, const std::vector<ParamSettings>& settings)
    : threshold_(config.qk_clip) {
  const std::vector<ParamInfo>& params = registry.params();
  for (int query = 0; query < std::ssize(params); ++query) {
    if (params[query].role != Role::query) continue;
    const int key = key_of(params, query);
    const size_t layer = query_heads_.size();
    const int64_t heads = query_heads_.emplace_back(params[query].heads);
    if (settings[query].rule == nullptr && settings[key].rule == nullptr) continue;
    const int64_t key_heads = params[key].heads;
    const int64_t rotary = (head_rows(params[query]) - head_rows(params[key])) * params[query].cols();
    add(registry, settings, query, {layer, key_heads, heads, rotary, config.qk_clip_alpha});
    add(registry, settings, key, {layer, key_heads, key_heads, 0, 1 - config.qk_clip_alpha});
  }
  if (targets_.empty()) reject("optimizer.qk_clip has no effect, since no query or key is trained; remove it");
}

// Adds a weight, and its bias unless that is frozen.
void QkClip::add(const Registry& registry, const std::vector<ParamSettings>& settings, int weight, Target target) {
  if (target.exponent == 0 && target.rotary_elements == 0) return;
  const std::vector<ParamInfo>& params = registry.params();
  check_can_be_scaled(params[weight], settings[weight]);
  targets_.emplace(weight, target);

  const int bias = bias_of(params, params[weight]);
  if (bias < 0 || settings[bias].rule == nullptr) return;
  check_can_be_scaled(params[bias], settings[bias]);
  target.rotary_elements /= params[weight].cols();
  targets_.emplace(bias, target);
}

void QkClip::check(const MaxLogits& logits) const {
  const auto fits = [](const std::vector<float>& layer, int64_t heads) {
    return layer.empty() || std::ssize(layer) == heads;
  };
  LATHE_REQUIRE(std::ranges::equal(logits, query_heads_, fits),
                "qk_clip needs StepOptions::max_logits, with each head's largest logit for each of the {} queries",
                query_heads_.size());
}

double QkClip::factor(const std::vector<float>& logits, const Target& target, int64_t head) const {
  const int64_t key_head = head / (target.heads / target.key_heads);
  const int64_t sharing = std::ssize(logits) / target.key_heads;
  double largest = threshold_;
  for (const double logit : std::span(logits).subspan(key_head * sharing, sharing)) largest = std::max(largest, logit);
  return threshold_ / largest;
}

void QkClip::apply(const MaxLogits& logits, const SegmentTable& trained, const Step& step) const {
  std::vector<ScaledChunk> chunks;
  for (size_t i = 0; i < trained.on_host().size(); ++i) {
    const Segment& segment = trained.on_host()[i];
    const auto found = targets_.find(segment.param);
    if (found == targets_.end() || logits[found->second.layer].empty()) continue;
    const Target& target = found->second;
    // Whatever the segment holds of the unit's elements [begin, end).
    const auto scale = [&](int64_t begin, int64_t end, double by) {
      end = std::min(end - segment.begin, segment.size);
      for (int64_t at = std::max<int64_t>(begin - segment.begin, 0); by < 1 && at < end; at += kChunk) {
        chunks.push_back(
            {{trained.on_device().table + i, at, Segments::at_most_a_chunk(end - at)}, static_cast<float>(by)});
      }
    };
    const int64_t size = segment.unit_size / target.heads;
    for (int64_t head = 0; head < target.heads; ++head) {
      const double f = factor(logits[target.layer], target, head);
      scale(head * size, head * size + target.rotary_elements, f);
      scale(head * size + target.rotary_elements, (head + 1) * size, std::pow(f, target.exponent));
    }
  }
  scale_chunks(trained.device(), chunks, step);
}

}  // namespace lathe

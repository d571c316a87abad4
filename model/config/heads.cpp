// Checks that the width, the heads and the rotary size fit each other. They are so entangled, by presets too, that a
// fix is offered only after it has been tried.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "model/config/parts.h"
#include "runtime/base/error.h"
#include "runtime/base/integer.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

using Words = std::vector<std::string>;
using Changes = std::map<std::string, std::string>;

struct Misfit {
  std::string key;
  std::string problem;
};

std::optional<Misfit> find_misfit(const Section& keys, const ModelConfig& c) {
  const auto indivisible = [&](const char* part, int64_t divisor, const char* whole, int64_t size) {
    return Misfit{part, fmt::format("= {} does not divide {} = {}", divisor, keys.path_of(whole), size)};
  };
  if (!keys.has("head_dim") && c.dim % c.heads != 0) return indivisible("heads", c.heads, "dim", c.dim);
  if (c.heads % c.kv_heads != 0) return indivisible("kv_heads", c.kv_heads, "heads", c.heads);
  if (c.latent && c.kv_heads != c.heads) {
    return Misfit{"kv_heads",
                  fmt::format("= {}, but latent attention makes a key for each of the {} heads", c.kv_heads, c.heads)};
  }
  if (c.positions != Positions::rotary) return std::nullopt;
  const char* size = c.rope_dim ? "rope_dim" : "head_dim";
  if (c.rotary_dim() % 2 != 0) {
    return Misfit{size, fmt::format("= {} is odd, but rotary positions turn pairs of elements", c.rotary_dim())};
  }
  if (c.rotary_dim() <= c.head_dim - (c.latent ? 1 : 0)) return std::nullopt;
  return Misfit{size, fmt::format("= {} must be {} {} = {}", c.rotary_dim(), c.latent ? "below" : "at most",
                                  keys.path_of("head_dim"), c.head_dim)};
}

bool fits_with(const Section& keys, const Changes& changes) {
  ConfigNode node = ConfigNode::mapping();
  for (const std::string& key : keys.given_keys()) node.set(key, *keys.given(key));
  for (const auto& [key, value] : changes) node.set(key, value == "null" ? ConfigNode{} : ConfigNode::scalar(value));
  try {
    Section changed(node);
    ModelConfig config = read_preset(changed);
    read_attention(changed, config);
    return !find_misfit(changed, config);
  } catch (const InputError&) {  // out of range
    return false;
  }
}

// The values of `key` alone that work: divisors for a number of heads, and neighbours for a size.
Words values_that_fit(const Section& keys, const ModelConfig& c, const std::string& key) {
  const bool is_count = key.ends_with("heads");
  const int64_t whole = key == "heads" ? c.dim : c.heads;
  const int64_t size = std::min(c.rotary_dim(), c.head_dim - (c.latent ? 1 : 0));
  Words values;
  for (int64_t value = is_count ? 1 : size - 1; value <= (is_count ? whole : size + 1); ++value) {
    if (is_count && whole % value != 0) continue;
    if (fits_with(keys, {{key, std::to_string(value)}})) values.push_back(std::to_string(value));
  }
  return values;
}

// These three changes together fit any width and number of heads. It keeps those that are needed.
Changes changes_that_fit(const Section& keys, const ModelConfig& c) {
  const Changes all = {{"head_dim", std::to_string(std::max<int64_t>(4, round_up(c.head_dim, 2)))},
                       {"kv_heads", std::to_string(c.latent ? c.heads : std::gcd(c.heads, c.kv_heads))},
                       {"rope_dim", "null"}};
  Changes needed = all;
  for (const auto& [key, value] : all) {
    needed.erase(key);
    if (!fits_with(keys, needed)) needed[key] = value;
  }
  return needed;
}

}  // namespace

void check_heads(const Section& keys, const ModelConfig& config) {
  const std::optional<Misfit> misfit = find_misfit(keys, config);
  if (!misfit) return;
  std::string advice;
  const auto offer = [&](const std::string& start, const Words& words, const char* conjunction) {
    if (!words.empty()) advice += (advice.empty() ? "; " : ", or ") + start + join_words(words, conjunction);
  };
  offer("use ", values_that_fit(keys, config, misfit->key), "or");
  if (misfit->key.ends_with("_dim") && !keys.has("head_dim")) {
    offer("set " + keys.path_of("heads") + " to ", values_that_fit(keys, config, "heads"), "or");
  }
  const Changes changes = changes_that_fit(keys, config);
  Words assignments;
  for (const auto& [key, value] : changes) assignments.push_back(keys.path_of(key) + "=" + value);
  if (advice.empty() || changes.size() > 1 || !changes.contains(misfit->key)) offer("set ", assignments, "and");
  keys.reject(misfit->key, misfit->problem + advice);
}

}  // namespace lathe

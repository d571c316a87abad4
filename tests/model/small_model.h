#pragma once

#include <string>

#include "model/transformer.h"
#include "runtime/config/yaml.h"
#include "runtime/device.h"

namespace lathe::model_test {

inline Device& cpu() { return open_device(DeviceKind::cpu); }

inline ModelConfig config_of(const std::string& yaml, int64_t seq_len = 8) {
  Section keys(parse_yaml(yaml, "test"), "model");
  return read_model_config(keys, {.vocab_size = 19, .seq_len = seq_len});
}

struct SmallModel {
  explicit SmallModel(const std::string& changes, int64_t seq_len = 8)
      : model(small_config(changes, seq_len), weights) {
    weights.allocate(cpu());
    weights.initialize(1);
  }

  static ModelConfig small_config(const std::string& changes, int64_t seq_len) {
    ConfigNode node = parse_yaml("{layers: 2, dim: 16, heads: 4, hidden: 24, init_std: 0.3}", "test");
    merge_config(node, parse_yaml("{" + changes + "}", "test"));
    return config_of(to_yaml(node), seq_len);
  }

  Weights weights;
  Transformer model;
};

inline int64_t parameter_count(const std::string& yaml, int64_t seq_len) {
  Weights weights;
  const Transformer model(config_of(yaml, seq_len), weights);
  return weights.registry().parameter_count();
}

}  // namespace lathe::model_test

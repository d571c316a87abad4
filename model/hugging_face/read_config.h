#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/hugging_face/family.h"
#include "runtime/config/node.h"

namespace lathe {

// What a folder's config.json says, in lathe's terms.
struct HfConfig {
  HfFamily family = HfFamily::llama;
  ConfigNode model_keys;            // a `model` section
  ModelConfig model;                // what those keys amount to
  std::vector<std::string> unused;  // settings that lathe has no use for, and that leave the logits as they are

  bool is_multimodal = false;                         // the folder also holds a vision model
  bool interleaves = true;                            // as in HfNaming
  std::optional<std::array<int64_t, 2>> fp8_block{};  // the rows and columns that share a scale
};

// Reads the file as transformers 4 or 5 would, with their defaults for absent keys. A setting that changes the logits
// and that lathe cannot express is an InputError that names it. The multi-token layers are those that the folder has
// weights for.
HfConfig read_hf_config(const std::filesystem::path& folder);

}  // namespace lathe

#pragma once

#include <cstdint>
#include <filesystem>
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
};

// Reads the file as transformers 4 or 5 would, with their defaults for absent keys. A setting that changes the logits
// and that lathe cannot express is an InputError that names it.
HfConfig read_hf_config(const std::filesystem::path& folder);

}  // namespace lathe

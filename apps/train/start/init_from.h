// model.init_from: a run that takes its shape, weights and tokenizer from a Hugging Face folder.
#pragma once

#include "apps/train/config.h"
#include "model/hugging_face/import.h"

namespace lathe {

// The tree with the folder's config.json merged under its `model` keys, and the folder as the default data.tokenizer.
// If the folder is gone, it uses the keys that the run in `out` or train.resume_from recorded.
ConfigNode merge_init_from(ConfigNode tree);

// Checks the folder's weights against the configured model. A mismatch names the keys that replace config.json's.
HfWeights open_initial_weights(const RunConfig& config, const Registry& registry);

}  // namespace lathe

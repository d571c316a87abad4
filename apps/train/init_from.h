// model.init_from: a run that takes its shape, weights and tokenizer from a Hugging Face folder.
#pragma once

#include "apps/train/config.h"
#include "data/token_source.h"
#include "model/hugging_face/import.h"

namespace lathe {

// The tree with the folder's config.json merged under its `model` keys, and the folder as the default data.tokenizer.
// If the folder has gone, what the run in `out` or in train.resume_from recorded of it stands in.
ConfigNode merge_init_from(ConfigNode tree);

// For data that was opened with no tokenizer configured: refuses text, which would be read as bytes, if the folder has
// a tokenizer that lathe could not use.
void refuse_text_as_bytes(const RunConfig& config, const SourceInfo& data);

// Checks the folder's weights against the configured model. A mismatch names the keys that replace config.json's.
HfWeights open_initial_weights(const RunConfig& config, const Registry& registry);

}  // namespace lathe

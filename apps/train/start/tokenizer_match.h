// Trained weights work only with the tokenizer that they were trained with. Another one's ids mean other text.
#pragma once

#include <vector>

#include "apps/train/config.h"
#include "dist/checkpoint/checkpoint.h"

namespace lathe {

// The weights are the checkpoint's, or model.init_from's if that is null. Throws InputError if data.tokenizer, or the
// tokenizer that made `sets`, is not theirs. If the weights do not name their tokenizer, this trusts data.tokenizer.
void require_own_tokenizer(const Checkpoint* checkpoint, const RunConfig& config, const std::vector<FileSet>& sets);

}  // namespace lathe

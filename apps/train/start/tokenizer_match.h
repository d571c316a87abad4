// Trained weights work only with the tokenizer that they were trained with. Another one's ids mean other text.
#pragma once

#include <filesystem>
#include <vector>

#include "apps/train/config.h"

namespace lathe {

// `weights` is a checkpoint's folder or a Hugging Face folder. Throws InputError if data.tokenizer, or the tokenizer
// that made `sets`, is not theirs. If the folder does not name its tokenizer, this trusts data.tokenizer.
void require_own_tokenizer(const std::filesystem::path& weights, const RunConfig& config,
                           const std::vector<FileSet>& sets);

}  // namespace lathe

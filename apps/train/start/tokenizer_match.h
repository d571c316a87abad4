// Trained weights get ids from their own tokenizer only: to them, another's stand for other text.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "apps/train/config.h"

namespace lathe {

class StartingPoint;

// `weights` is a checkpoint's folder or a Hugging Face folder. Throws InputError unless data.tokenizer, and whatever
// makes the ids of `sets`, is their tokenizer. Where they do not say which that is, the user's word counts.
void require_own_tokenizer(const std::filesystem::path& weights, const RunConfig& config,
                           const std::vector<FileSet>& sets);

// The same for the weights that a run starts from, if any. `changes` are those that `from` lists.
void require_own_tokenizer(const StartingPoint& from, const RunConfig& config, const std::vector<std::string>& changes);

}  // namespace lathe

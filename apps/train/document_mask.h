// Finds the token at which train.document_mask starts a document.
#pragma once

#include <cstdint>
#include <optional>

#include "apps/train/config.h"
#include "data/dataset.h"

namespace lathe {

// Absent without train.document_mask. Otherwise train.end_of_text, or else the tokenizer's, or else the one that llm.c
// writes into shards of the data's format. Throws InputError if there is none.
std::optional<int32_t> find_end_of_text(const RunConfig& config, const SourceInfo& data);

// Sets train.end_of_text to that, in the resolved tree too, so that a checkpoint can be evaluated without its training
// data. Throws InputError unless the token occurs early in each source.
void settle_end_of_text(RunConfig& config, const TrainingSet& training);

}  // namespace lathe

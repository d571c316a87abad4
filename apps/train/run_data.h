#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/train/config.h"
#include "data/choices.h"
#include "data/dataset.h"

namespace lathe {

struct RunData {
  TrainingSet training;
  std::vector<ValidationSet> validation;
  std::optional<ChoiceSet> choices{};  // of train.eval_choices

  // By configuration key. The choices are left out, since they may change on a resume.
  std::map<std::string, SourceInfo> sources() const;
  std::map<std::string, std::string> checksums() const;
};

// Opens and checks a run's data. If the configuration names no tokenizer, this sets the one that the data implies: the
// one beside prepared shards, or `bytes` for text. It sets train.end_of_text likewise.
RunData open_run_data(RunConfig& config);

// Throws InputError if validation data is also trained on.
void require_held_out(const RunConfig& config, const RunData& data);

}  // namespace lathe

#pragma once

#include <map>
#include <string>
#include <vector>

#include "apps/train/config.h"
#include "data/dataset.h"

namespace lathe {

struct RunData {
  TrainingSet training;
  std::vector<ValidationSet> validation;

  // By configuration key.
  std::map<std::string, SourceInfo> sources() const;
  std::map<std::string, std::string> checksums() const;
};

// Opens and checks a run's data. If the configuration names no tokenizer, this sets the one that the data implies: the
// one beside prepared shards, or `bytes` for text.
RunData open_run_data(RunConfig& config);

// Throws InputError if validation data is also trained on.
void require_held_out(const RunConfig& config, const RunData& data);

}  // namespace lathe

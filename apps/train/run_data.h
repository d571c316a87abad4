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

// Opens and checks a run's data. Writes the tokenizer that it implies into the configuration, unless that names one:
// the one beside prepared shards, or `bytes` for text.
RunData open_run_data(RunConfig& config);

}  // namespace lathe

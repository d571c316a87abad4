// Opens what a `data` section names. Every InputError from here starts with the key at fault.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/config.h"
#include "data/loader.h"
#include "data/tokenizer.h"

namespace lathe {

// The sources of a mixture, or the one set. None for synthetic tokens.
std::vector<FileSet> training_files(const DataConfig& config);

// The configured tokenizer, or nullptr.
std::unique_ptr<Tokenizer> open_tokenizer(const DataConfig& config);

// Unless a tokenizer is configured, uses the one stored with prepared or fetched training data.
void adopt_tokenizer_of_data(DataConfig& config);

// The tokenizer's size, or else what the training data's manifest or first header implies. Absent for synthetic tokens.
std::optional<int64_t> default_vocab_size(const DataConfig& config);

struct DataShape {
  int64_t vocab_size = 0;
  int64_t seq_len = 0;
};

struct TrainingSet {
  struct Part {
    FileSet files;
    SourceInfo info;
  };

  std::unique_ptr<TokenSource> source;
  SampleOrder order;
  std::vector<Part> parts{};  // of a mixture, as in order.mixture
};

TrainingSet open_training_set(const DataConfig& config, DataShape shape, uint64_t seed);

struct ValidationSet {
  FileSet files;
  SourceInfo info;
  Batch samples;             // the set's first ones, in order
  int64_t target_bytes = 0;  // of the text that the targets decode to; 0 if the tokenizer is not known
};

// Reads as many whole samples of each set as `max_tokens` allows.
std::vector<ValidationSet> open_validation_sets(const DataConfig& config, DataShape shape, int64_t max_tokens);

// Refuses validation sets whose ids mean something else than the training set's.
void check_against_training_set(const DataConfig& config, const std::vector<ValidationSet>& validation,
                                const SourceInfo& training);

}  // namespace lathe

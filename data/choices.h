// A multiple-choice benchmark as tokens. Its file is JSON Lines, with one example a line:
//
//   {"context": "A dog", "choices": ["barks.", "meows."], "label": 0}
//
// Each choice makes one sequence: the context, a space and the choice, encoded together. Its continuation is the tokens
// beyond the count that the context has alone. White space at the context's end belongs to the continuation, since
// tokenizers join a space to the word after it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace lathe {

struct Choice {
  std::vector<int32_t> tokens;  // the context's and then the continuation's
  int64_t continuation = 0;     // how many are the continuation's: at least 1, and never all
  int64_t code_points = 0;      // of the choice's own text

  // The last token is only a target.
  int64_t inputs() const { return std::ssize(tokens) - 1; }
};

struct ChoiceSet {
  struct Example {
    int64_t first = 0;  // in `choices`
    int64_t count = 0;
    int64_t label = 0;  // from 0 to count - 1
  };

  std::vector<Example> examples;
  std::vector<Choice> choices;
  int64_t truncated = 0;  // the examples that lost the start of their context

  int64_t inputs() const;
  std::string checksum() const;
};

// `path` is an input as for find_text_inputs(). Each sequence keeps its last shape.seq_len + 1 tokens. A bad line is an
// InputError that names the file and the line.
ChoiceSet read_choices(const std::string& path, const DataConfig& config, DataShape shape);

// "10 examples", and how many are truncated, if any.
std::string describe_choices(const ChoiceSet& set);

}  // namespace lathe

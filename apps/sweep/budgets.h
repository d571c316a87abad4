// How many tokens an arm trains on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/config/section.h"

namespace lathe {

struct Arm;
struct SharedByArms;

// What the sweep, a size or an arm gives as `tokens` or as `tokens_per_parameter`.
struct Budgets {
  std::vector<int64_t> tokens;
  std::vector<double> per_parameter;
  std::string key;  // dotted; empty if neither is given
  std::string origin;
};

// Returns `inherited` if the section gives none.
Budgets read_budgets(Section& keys, const Budgets& inherited);

// Throws InputError if `layer` sets a length, which would lose to the budgets.
void require_no_length(const ConfigNode& layer, const Budgets& budgets);

// In tokens, ascending. `layer` holds the arm's overrides, and `arm` needs only its tree.
std::vector<int64_t> budgets_of(const Arm& arm, const Budgets& given, const ConfigNode& layer,
                                const SharedByArms& shared);

// The parameters that a token meets, without the embeddings and the head. Of an MoE model, these are the active ones.
int64_t non_embedding_parameters(const Arm& arm);

// Which of the budgets of `smaller`, the same arm at the size before, corresponds to the budget `index` of `arm`.
int64_t corresponding_budget(const Arm& arm, size_t index, const Arm& smaller);

// Reads one whole number or a list of distinct ones. Empty if the key is not given.
std::vector<int64_t> read_whole_numbers(Section& keys, const std::string& key, Range range);

}  // namespace lathe

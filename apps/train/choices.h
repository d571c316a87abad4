// Scores a multiple-choice benchmark. A choice's score S is the sum of the log-probabilities of its continuation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/choices.h"
#include "runtime/base/function_ref.h"

namespace lathe {

struct Session;

// S for each of set.choices, on every rank. The ranks share the micro-batches. `stops` is told now and then how many of
// set.inputs() are done. The result is absent if it returns true, which it must do on all ranks or on none.
std::optional<std::vector<double>> score_choices(Session& session, const ChoiceSet& set,
                                                 FunctionRef<bool(int64_t done)> stops);

// The share of the examples whose label wins: `acc` by S, `acc_norm` by S / code points, and `acc_token` by S / tokens.
// A tie goes to the first choice. All are NaN if a score is not finite.
std::array<std::pair<std::string, double>, 3> accuracies(const ChoiceSet& set, const std::vector<double>& scores);

}  // namespace lathe

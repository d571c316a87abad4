#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace lathe {

// Describes validation data that leaks into training, if there is any. It finds a file that is in both sets, even as a
// copy. If the training set is small enough to search, it also finds a validation set that mostly occurs in it.
std::optional<std::string> find_overlap(const DataConfig& config, const TrainingSet& training,
                                        const std::vector<ValidationSet>& validation);

}  // namespace lathe

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace lathe {

// Says where validation data is also trained on, if it is: a file is in both sets, under any name or as a copy, or most
// of what is validated on occurs in a training set that is small enough to search.
std::optional<std::string> find_overlap(const DataConfig& config, const TrainingSet& training,
                                        const std::vector<ValidationSet>& validation);

}  // namespace lathe

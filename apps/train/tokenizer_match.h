#pragma once

#include <string>

#include "runtime/config/node.h"

namespace lathe {

// Warns unless the tokenizer that `given` names, as the value of data.tokenizer, has all the ids of `own`, with which
// the weights were trained. One that cannot be loaded is left for its user to report.
void warn_unless_same_ids(const ConfigNode& given, const std::string& own);

}  // namespace lathe

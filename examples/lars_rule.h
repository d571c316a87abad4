#pragma once

#include "optim/rule.h"

namespace lathe::examples {

// Pass this to register_rule(), and `optimizer.name: lars` works.
RuleInfo lars_rule();

}  // namespace lathe::examples

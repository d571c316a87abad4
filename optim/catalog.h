#pragma once

#include <string>

namespace lathe {

// Whether a program gave this name to register_rule(). It may be that of a built-in rule, which it then replaces.
bool is_registered_rule(const std::string& name);

}  // namespace lathe

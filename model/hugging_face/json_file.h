#pragma once

#include <filesystem>

#include "runtime/config/node.h"

namespace lathe {

// A file that holds one JSON object, as a tree that a Section can read. Anything else is an InputError.
ConfigNode read_json_object(const std::filesystem::path& path);

}  // namespace lathe

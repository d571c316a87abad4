#pragma once

#include <filesystem>
#include <string>

namespace lathe {

// Gives all ranks one name that no earlier attempt had, where the launcher has none: after a restart, torchrun's hosts
// agree on nothing that is new. The ranks use files whose paths begin with `stem`, and are not misled by those that a
// killed attempt left. Throws if some have not come in time.
std::string roll_call(const std::filesystem::path& stem, int rank, int size, double timeout_s);

}  // namespace lathe

#include "apps/commands/destination.h"

#include <unistd.h>

#include "runtime/base/require.h"
#include "runtime/io/file.h"

namespace lathe {

namespace fs = std::filesystem;

void check_destination(const fs::path& to, const fs::path& input, std::string_view input_name,
                       std::string_view example) {
  std::error_code unreachable;
  if (fs::equivalent(to, input, unreachable))
    reject("--to {} is {} itself; name another file", to.string(), input_name);
  if (!to.has_filename() || (fs::exists(to, unreachable) && !fs::is_regular_file(to, unreachable))) {
    reject("--to '{}' does not name a file; give a name such as {}", to.string(), example);
  }
  const fs::path folder = to.has_parent_path() ? to.parent_path() : ".";
  if (!fs::is_directory(folder, unreachable)) {
    reject("--to {}: there is no folder {}; make it first", to.string(), folder.string());
  }
  if (access(folder.c_str(), W_OK) != 0)
    reject("--to {}: its folder cannot be written to; choose another", to.string());
}

void write_destination(const fs::path& to, FunctionRef<void(const fs::path&)> write) {
  const fs::path temporary = fmt::format("{}.{}.tmp", to.string(), getpid());
  try {
    write(temporary);
    publish(temporary, to);
  } catch (...) {
    std::error_code never_made;
    fs::remove(temporary, never_made);
    throw;
  }
}

}  // namespace lathe

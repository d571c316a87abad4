#include "dist/comm/nccl/id_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "dist/comm/nccl/library.h"
#include "runtime/io/file.h"

namespace lathe::nccl {
namespace {

namespace fs = std::filesystem;

// Lists the folder instead of asking for the name: NFS may remember for a minute that a name was absent.
bool has_appeared(const fs::path& file) {
  std::error_code missing;
  const fs::directory_iterator folder(fs::absolute(file).parent_path(), missing);
  return std::any_of(begin(folder), end(folder),
                     [&](const fs::directory_entry& entry) { return entry.path().filename() == file.filename(); });
}

void wait_for_file(const NcclLaunch& launch) {
  const auto start = std::chrono::steady_clock::now();
  while (!has_appeared(launch.id_file)) {
    if (std::chrono::steady_clock::now() - start > std::chrono::duration<double>(launch.timeout_s)) {
      throw std::runtime_error(fmt::format(
          "rank 0 did not write {} within {} s (dist.timeout_s); see whether it started, and that every host sees "
          "that folder",
          launch.id_file.string(), launch.timeout_s));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

ncclUniqueId share_id(const NcclLaunch& launch) {
  ncclUniqueId id{};
  if (launch.rank == 0) {
    check(api().ncclGetUniqueId(&id), "making an id");
    write_file_atomically(launch.id_file, {id.internal, sizeof id.internal});
  } else {
    wait_for_file(launch);
    InputFile(launch.id_file).read(id.internal, 0, sizeof id.internal);
  }
  return id;
}

void withdraw_id(const NcclLaunch& launch) noexcept {
  std::error_code already_gone;
  if (launch.rank == 0) fs::remove(launch.id_file, already_gone);
}

}  // namespace lathe::nccl

// Each other rank makes an empty file PREFIX.RANK.RANDOM. Rank 0 writes the message into every such file, and a rank
// removes its file once it has read it. A dead rank's file stays, so it never counts as present.
#include "dist/launch/roll_call.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "runtime/base/function_ref.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

bool wait_until(double timeout_s, FunctionRef<bool()> condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    if (std::chrono::steady_clock::now() - start > std::chrono::duration<double>(timeout_s)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

bool ask(const fs::path& prefix, int rank, double timeout_s, std::string& message) {
  std::random_device random;
  const fs::path file = fmt::format("{}.{}.{:08x}{:08x}", prefix.string(), rank, random(), random());
  OutputFile(file).finish();
  const bool is_answered =
      wait_until(timeout_s, [&] { return std::ifstream(file).read(message.data(), std::ssize(message)).good(); });
  fs::remove(file);
  return is_answered;
}

// The files that ranks have made, with the rank of each.
std::map<fs::path, int64_t> list_requests(const fs::path& prefix) {
  const std::string start = prefix.filename().string() + ".";
  std::map<fs::path, int64_t> requests;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(prefix).parent_path())) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(start) || entry.is_symlink()) continue;
    requests[entry.path()] = std::strtoll(name.c_str() + start.size(), nullptr, 10);
  }
  return requests;
}

// Returns the ranks that did not come.
std::set<int64_t> answer(const fs::path& prefix, int size, double timeout_s, const std::string& message) {
  std::set<int64_t> missing;
  for (int rank = 1; rank < size; ++rank) missing.insert(rank);
  std::map<fs::path, int64_t> answered;
  wait_until(timeout_s, [&] {
    const std::map<fs::path, int64_t> requests = list_requests(prefix);
    for (const auto& [file, rank] : answered) {
      if (!requests.contains(file)) missing.erase(rank);
    }
    for (const auto& [file, rank] : requests) {
      if (!answered.contains(file) && std::fstream(file) << message << std::flush) answered[file] = rank;
    }
    return missing.empty();
  });
  for (const auto& [file, rank] : answered) fs::remove(file);
  return missing;
}

}  // namespace

std::string roll_call(const fs::path& prefix, int rank, int size, double timeout_s, std::string message) {
  std::set<int64_t> missing;
  if (rank == 0) missing = answer(prefix, size, timeout_s, message);
  if (rank > 0 && !ask(prefix, rank, timeout_s, message)) missing = {0};
  if (missing.empty()) return message;
  throw std::runtime_error(fmt::format(
      "rank {} did not come within {} s (dist.timeout_s); see whether it started, and that every host sees {}",
      *missing.begin(), timeout_s, prefix.parent_path().string()));
}

}  // namespace lathe

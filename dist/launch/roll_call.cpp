// Each other rank makes an empty file STEM.RANK.RANDOM. Rank 0 writes the name into every such file, and a rank that
// has read it removes its file. Those of dead ranks stay, and so never count.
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

constexpr size_t kNameLength = 16;

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

bool comes_true(double timeout_s, FunctionRef<bool()> condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    if (std::chrono::steady_clock::now() - start > std::chrono::duration<double>(timeout_s)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

std::string ask(const fs::path& stem, int rank, double timeout_s) {
  const fs::path file = fmt::format("{}.{}.{}", stem.string(), rank, random_name());
  OutputFile(file).finish();
  std::string name;
  const bool is_answered = comes_true(timeout_s, [&] {
    std::ifstream(file) >> name;
    return name.size() == kNameLength;
  });
  fs::remove(file);
  if (is_answered) return name;
  throw std::runtime_error(fmt::format(
      "rank 0 did not answer in {} within {} s (dist.timeout_s); see whether it started, and that every host sees that "
      "folder",
      file.string(), timeout_s));
}

// With the rank of each.
std::map<fs::path, int64_t> list_questions(const fs::path& stem) {
  const std::string prefix = stem.filename().string() + ".";
  std::map<fs::path, int64_t> questions;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(stem).parent_path())) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || entry.is_symlink()) continue;
    questions[entry.path()] = std::strtoll(name.c_str() + prefix.size(), nullptr, 10);
  }
  return questions;
}

std::string answer(const fs::path& stem, int size, double timeout_s) {
  std::string name = random_name();
  std::set<int64_t> missing;
  for (int rank = 1; rank < size; ++rank) missing.insert(rank);
  std::map<fs::path, int64_t> answered;
  const bool all_came = comes_true(timeout_s, [&] {
    const std::map<fs::path, int64_t> questions = list_questions(stem);
    for (const auto& [file, rank] : answered) {
      if (!questions.contains(file)) missing.erase(rank);
    }
    for (const auto& [file, rank] : questions) {
      if (!answered.contains(file) && std::fstream(file) << name << std::flush) answered[file] = rank;
    }
    return missing.empty();
  });
  if (!all_came) {
    throw std::runtime_error(fmt::format(
        "rank {} did not come within {} s (dist.timeout_s); see whether it started, and that every host sees {}",
        *missing.begin(), timeout_s, stem.parent_path().string()));
  }
  for (const auto& [file, rank] : answered) fs::remove(file);
  return name;
}

}  // namespace

std::string roll_call(const fs::path& stem, int rank, int size, double timeout_s) {
  return rank == 0 ? answer(stem, size, timeout_s) : ask(stem, rank, timeout_s);
}

}  // namespace lathe

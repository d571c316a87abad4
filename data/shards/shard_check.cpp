#include "data/shards/shard_check.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "runtime/base/integer.h"
#include "runtime/io/confine.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Empty if there is no cache. An entry that is lost or damaged costs only time, so its errors are ignored.
fs::path cache_entry(const ShardRecord& record) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (!is_file_name(record.checksum)) return {};
  const fs::path entry = fs::path("lathe/shard_blocks") / record.checksum;
  if (cache != nullptr && *cache == '/') return cache / entry;
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache" / entry : fs::path();
}

}  // namespace

ShardCheck::ShardCheck(TokenFile file, ShardRecord record)
    : file_(std::move(file)), record_(std::move(record)), is_checked_(ceil_div(file_.bytes(), kShardBlockBytes)) {
  if (record_.blocks.empty() && is_checked_.size() > 1) std::ifstream(cache_entry(record_)) >> record_.blocks;
}

void ShardCheck::require(int64_t first, int64_t count) {
  const int64_t begin = file_.offset + first * file_.format->token_bytes;
  const int64_t end = begin + count * file_.format->token_bytes;
  for (int64_t block = begin / kShardBlockBytes; block * kShardBlockBytes < end; ++block) {
    if (!is_checked_[block] && !agrees(block)) require_whole();
    is_checked_[block] = true;
  }
}

bool ShardCheck::agrees(int64_t block) const {
  if (std::ssize(record_.blocks) != std::ssize(is_checked_) * kBlockChecksumDigits) return false;
  std::string bytes(std::min(kShardBlockBytes, file_.bytes() - block * kShardBlockBytes), '\0');
  InputFile(file_.path).read(bytes.data(), block * kShardBlockBytes, std::ssize(bytes));
  return block_checksum(bytes) == record_.blocks.substr(block * kBlockChecksumDigits, kBlockChecksumDigits);
}

void ShardCheck::require_whole() {
  const ShardRecord found = record_shard(file_.path);
  if (found.checksum != record_.checksum) reject_changed_shard(file_.path);
  is_checked_.assign(is_checked_.size(), true);
  if (found.blocks.empty()) return;
  const fs::path entry = cache_entry(record_);
  std::error_code ignored;
  fs::create_directories(entry.parent_path(), ignored);
  std::ofstream(entry) << found.blocks;
}

}  // namespace lathe

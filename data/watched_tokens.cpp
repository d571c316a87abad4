#include "data/watched_tokens.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "runtime/log.h"
#include "runtime/require.h"

namespace lathe {

WatchedTokens::WatchedTokens(std::unique_ptr<FileTokens> tokens, std::vector<DataManifest> manifests)
    : tokens_(std::move(tokens)), manifests_(std::move(manifests)) {
  source_info = tokens_->info();
  int64_t end = 0;
  for (const TokenFile& file : tokens_->files()) {
    end += file.count;
    watches_.push_back({end, stamp_of(file), checksum_of(file)});
  }
}

// Checking comes after reading, so that no change slips in between.
void WatchedTokens::read(int64_t first, std::span<int32_t> tokens) {
  tokens_->read(first, tokens);
  for (auto watch = std::ranges::upper_bound(watches_, first, {}, &Watch::end); watch != watches_.end(); ++watch) {
    check(tokens_->files()[watch - watches_.begin()], *watch);
    if (watch->end >= first + std::ssize(tokens)) break;
  }
}

std::optional<WatchedTokens::Stamp> WatchedTokens::stamp_of(const TokenFile& file) {
  struct stat status{};
  if (stat(file.path.c_str(), &status) != 0) return std::nullopt;
  return Stamp{{static_cast<int64_t>(status.st_ino), status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
               {status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

std::string WatchedTokens::checksum_of(const TokenFile& file) const {
  Checksum checksum;
  add_to_checksum(checksum, file, !source_info.checksum_is_sampled);
  return checksum.hex();
}

// A write sets the stamp before it changes the content, so a new stamp is trusted only once it has stood for a while.
void WatchedTokens::check(const TokenFile& file, Watch& watch) {
  constexpr std::chrono::seconds kSettling{1};
  const std::optional<Stamp> stamp = stamp_of(file);
  if (!stamp) return;  // it has lost its name but was still open, or the read would have failed
  const auto now = std::chrono::steady_clock::now();
  watch.was_written |= !watch.stamp || watch.stamp->written != stamp->written;
  if (std::exchange(watch.stamp, stamp) != stamp) watch.suspect_until = now + kSettling;
  if (!watch.suspect_until) return;
  require_same_content(file, watch);
  if (now <= *watch.suspect_until) return;
  watch.suspect_until.reset();
  watch.was_written = false;
}

void WatchedTokens::require_same_content(const TokenFile& file, const Watch& watch) {
  const auto manifest = std::ranges::find(manifests_, file.path.parent_path(), &DataManifest::folder);
  const ShardRecord* record =
      watch.was_written && manifest != manifests_.end() ? manifest->find(file.path.filename()) : nullptr;
  const bool is_sampled = source_info.checksum_is_sampled;
  bool is_same = false;
  try {
    is_same = InputFile(file.path).size() == file.bytes() && checksum_of(file) == watch.checksum &&
              (!is_sampled || record == nullptr || digest_file(file.path).checksum == record->checksum);
  } catch (const InputError&) {
    if (stamp_of(file) == watch.stamp) throw;
    return;  // it was moved or deleted just now; whatever takes its name has a new stamp, and is compared in its turn
  }
  if (!is_same) {
    reject(
        "{} changed while it was in use{}: it now holds other tokens; restore it, or add --force to go on with those",
        file.path.string(), is_sampled && record != nullptr ? ", or since its manifest was written" : "");
  }
  if (!is_sampled || record != nullptr || std::exchange(has_warned_, true)) return;
  warn(
      fmt::format("{} was touched or written to while in use; samples of it are unchanged, and the rest is not checked",
                  file.path.string()));
}

}  // namespace lathe

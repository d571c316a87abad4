#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/shards/manifest.h"
#include "data/shards/shard_check.h"
#include "data/token_source.h"

namespace lathe {

// Files that may be damaged, and that someone may overwrite or replace while a run lasts.
//
// No token of a shard that a manifest lists is handed out before it has been compared with that. Each read also asks
// the file system whether the file has been written to. Backups and `touch` give the same answer, so the content then
// decides. Other tokens are an InputError, and so is a write to a large file of which only samples are known.
class WatchedTokens final : public TokenSource {
 public:
  WatchedTokens(std::unique_ptr<FileTokens> tokens, const std::vector<DataManifest>& manifests);

  void read(int64_t first, std::span<int32_t> tokens) override;

 private:
  struct Stamp {
    std::array<int64_t, 4> written;  // inode, size, and the seconds and nanoseconds of the last write
    std::array<int64_t, 2> changed;  // those of any change, which also counts chmod and new links

    bool operator==(const Stamp&) const = default;
  };

  struct Watch {
    int64_t end = 0;  // tokens up to and including this file
    std::optional<Stamp> stamp;
    std::string checksum;
    std::optional<ShardCheck> listed{};
    std::optional<std::chrono::steady_clock::time_point> suspect_until{};
    bool was_written = false;  // only then is a large file worth reading whole
  };

  static std::optional<Stamp> stamp_of(const TokenFile& file);
  std::string checksum_of(const TokenFile& file) const;
  void check(const TokenFile& file, Watch& watch);
  void require_same_content(const TokenFile& file, const Watch& watch) const;

  std::unique_ptr<FileTokens> tokens_;
  std::vector<Watch> watches_;  // as tokens_->files()
};

}  // namespace lathe

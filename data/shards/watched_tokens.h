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

// Detects token files that are damaged, or that change during a run.
//
// A shard that a manifest lists is compared with it before its tokens are returned. Each read also checks the file's
// timestamps. Backups and `touch` change those too, so the content is then compared. Changed tokens are an InputError.
// So is any write to a large file without a manifest, since only samples of its content are known.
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
    std::optional<ShardCheck> manifest_check{};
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

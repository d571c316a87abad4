#pragma once

#include <cstdint>
#include <vector>

#include "data/shards/manifest.h"
#include "data/shards/token_file.h"

namespace lathe {

// Compares a shard with its manifest, each block when its tokens are first needed.
//
// Where the manifest has no checksum for a block, or another one, that of the whole file decides. The blocks' checksums
// are then kept in the user's cache, so that only one start has to read all of the shard.
class ShardCheck {
 public:
  ShardCheck(TokenFile file, ShardRecord record);

  // Throws InputError unless these tokens are the ones that were recorded.
  void require(int64_t first, int64_t count);

  const ShardRecord& record() const { return record_; }

 private:
  bool agrees(int64_t block) const;
  void require_whole();

  TokenFile file_;
  ShardRecord record_;
  std::vector<bool> is_checked_;  // by block
};

}  // namespace lathe

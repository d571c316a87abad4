#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/shards/token_file.h"

namespace lathe {

// Writes one sequence of ids as <prefix>000000.bin, <prefix>000001.bin and so on, in the smaller of llm.c's two
// formats that holds the vocabulary.
class ShardWriter {
 public:
  static constexpr int64_t kMaxShards = 1'000'000;  // beyond which the names would no longer sort

  ShardWriter(std::filesystem::path prefix, int64_t vocab_size, int64_t shard_tokens);

  void write(std::span<const int32_t> ids);
  int64_t size() const { return size_; }
  // Completes the last shard, and returns them all.
  std::vector<std::filesystem::path> finish();

 private:
  void close_shard();
  void write_header() const;

  std::filesystem::path prefix_;
  const TokenFormat& format_;
  int64_t shard_tokens_;
  int64_t size_ = 0;
  std::vector<std::filesystem::path> shards_;
  std::optional<OutputFile> open_;
  std::vector<uint16_t> ids_as_uint16_;
};

}  // namespace lathe

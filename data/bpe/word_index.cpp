#include "data/bpe/word_index.h"

#include <xxhash.h>

#include <utility>

namespace lathe::bpe {
namespace {

uint32_t hash_of(std::string_view word) { return static_cast<uint32_t>(XXH3_64bits(word.data(), word.size())); }

}  // namespace

size_t WordIndex::bucket_of(std::string_view wanted, uint32_t hash) const {
  const size_t mask = buckets_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Bucket bucket = buckets_[at];
    if (bucket.index == kAbsent || (bucket.hash == hash && word(bucket.index) == wanted)) return at;
  }
}

int32_t WordIndex::find(std::string_view word) const { return buckets_[bucket_of(word, hash_of(word))].index; }

int32_t WordIndex::insert(std::string_view word) {
  if (2 * starts_.size() > buckets_.size()) grow();
  const uint32_t hash = hash_of(word);
  Bucket& bucket = buckets_[bucket_of(word, hash)];
  if (bucket.index == kAbsent) {
    bucket = {hash, size()};
    text_ += word;
    starts_.push_back(text_.size());
  }
  return bucket.index;
}

void WordIndex::grow() {
  for (const Bucket bucket : std::exchange(buckets_, std::vector<Bucket>(2 * buckets_.size()))) {
    if (bucket.index != kAbsent) buckets_[bucket_of(word(bucket.index), bucket.hash)] = bucket;
  }
}

}  // namespace lathe::bpe

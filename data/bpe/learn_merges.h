#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/bpe/merges.h"
#include "data/bpe/word_index.h"

namespace lathe::bpe {

// BPE training (Sennrich et al. 2016, arXiv:1508.07909): again and again, the most frequent pair of neighbouring tokens
// becomes a new token, with the next id from 256 on. Of equally frequent pairs, the one with the lowest ids wins.
// counts[i] is how often word i occurs. Returns fewer than `wanted` merges if by then every word is a single token.
std::vector<Merge> learn_merges(const WordIndex& words, std::span<const int64_t> counts, const ByteIds& byte_ids,
                                int64_t wanted);

}  // namespace lathe::bpe

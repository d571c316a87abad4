#include "runtime/ops/tokens.h"

#include <stdexcept>

#include "runtime/for_each.h"
#include "runtime/profile.h"

namespace lathe {
namespace {

struct Sequences {
  int32_t* result;
  const int32_t* tokens;
  int64_t time;
};

struct FindStarts : Sequences {
  int32_t end_of_text;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t b) const {
    int32_t start = 0;
    for (int32_t t = 0; t < time; ++t) {
      if (tokens[b * time + t] == end_of_text) start = t;
      result[b * time + t] = start;
    }
  }
};

struct LookAhead : Sequences {
  int64_t by;
  int32_t filler;

  LATHE_HOST_DEVICE void operator()(int64_t b, int64_t t) const {
    result[b * time + t] = t + by < time ? tokens[b * time + t + by] : filler;
  }
};

Sequences sequences_of(const Tensor& result, const Tensor& tokens) {
  if (tokens.dims() != 2 || tokens.dtype() != DType::i32 || !tokens.is_contiguous()) {
    throw std::invalid_argument("expected contiguous int32 tokens [B, T], got " + describe(tokens));
  }
  return {result.data<int32_t>(), tokens.data<int32_t>(), tokens.size(1)};
}

}  // namespace

Tensor document_starts(const Tensor& tokens, int32_t end_of_text) {
  const Span span("document_starts");
  Tensor starts = empty_like(tokens);
  for_each_index(tokens.device(), 1, tokens.size(0), FindStarts{sequences_of(starts, tokens), end_of_text});
  return starts;
}

Tensor look_ahead(const Tensor& tokens, int64_t by, int32_t filler) {
  const Span span("look_ahead");
  Tensor later = empty_like(tokens);
  const Sequences sequences = sequences_of(later, tokens);
  for_each_index(tokens.device(), tokens.size(0), tokens.size(1), LookAhead{sequences, by, filler});
  return later;
}

}  // namespace lathe

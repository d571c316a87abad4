// Causal attention, one strip of queries at a time.
//
// A strip is two vectors wide, with a query in each lane, and has a row for each key up to its last query: masked
// keys beyond that are never touched, and the working memory grows with T rather than T x T. With queries across the
// lanes, the softmax runs down the rows and needs no reduction within a vector. The products are too thin for the
// matrix library, so they have a register-tile loop of their own.
#include <algorithm>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tiling.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/tiles.h"
#include "runtime/host/parallel.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/attention.cpp"
#include "runtime/cpu/simd.h"
// Builds on simd.h.
#include "runtime/cpu/matmul/strip.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// The sizes of one call, and where a head lies in its tensors.
struct Geometry {
  HeadLayout layout;
  int64_t time;
  int64_t dim = layout.head_dim;
  int64_t pitch = spread_pitch(round_up(dim, kStrip));  // of a head's fp32 copy
  float scale = 1 / std::sqrt(static_cast<float>(dim));

  Block query(const Tensor& qkv, int64_t sequence, int64_t head) const {
    return Block{Values(qkv), layout.width()}.from(sequence * time, head * dim);
  }
  Block key(const Tensor& qkv, int64_t sequence, int64_t kv_head) const {
    return query(qkv, sequence, layout.heads + kv_head);
  }
  Block value(const Tensor& qkv, int64_t sequence, int64_t kv_head) const {
    return key(qkv, sequence, layout.kv_heads + kv_head);
  }
  Block output(const Tensor& out, int64_t sequence, int64_t head) const {
    return Block{Values(out), layout.heads * dim}.from(sequence * time, head * dim);
  }
  float* log_sums(const Tensor& lse, int64_t sequence, int64_t head) const {
    return lse.data<float>() + (sequence * layout.heads + head) * time;
  }
};

// One thread's working memory, for both passes. Each strip has the rows given.
struct Workspace {
  Workspace(const Geometry& geometry, float* memory)
      : keys(memory),
        values(keys + geometry.time * geometry.pitch),
        scores(values + geometry.time * geometry.pitch),
        operand(scores + geometry.time * kStrip),
        result(operand + geometry.dim * kStrip),
        end(result + geometry.dim * kStrip) {}

  static int64_t floats(const Geometry& geometry) {
    return 2 * geometry.time * geometry.pitch + (geometry.time + 2 * geometry.dim) * kStrip;
  }

  float* keys;     // [T, pitch]
  float* values;   // [T, pitch]
  float* scores;   // strip of T
  float* operand;  // strip of D
  float* result;   // strip of D
  float* end;
};

// The three forms of product, each compiled once with its constant strides. `head` is a copy [T, pitch].
// out[key, query] = head[key, :] . operand[:, query]
HWY_NOINLINE void dot_with_rows(float* out, const float* head, float* operand, const Geometry& geometry, int64_t keys) {
  multiply_strip({out, kStrip}, {head, geometry.pitch, 1}, {operand, kStrip}, keys, geometry.dim, false);
}

// out[:, query] = the sum over the keys of weights[key, query] head[key, :]
HWY_NOINLINE void mix_rows(float* out, const float* head, float* weights, const Geometry& geometry, int64_t keys) {
  multiply_strip({out, kStrip}, {head, 1, geometry.pitch}, {weights, kStrip}, geometry.dim, keys, false);
}

// sum[key, :kStrip] += the sum over the queries of weights[key, query] rows[query, :]
HWY_NOINLINE void add_weighted_rows(Strip sum, const float* weights, float* rows, Range queries) {
  multiply_strip(sum, {weights, kStrip, 1}, {rows, kStrip}, queries.end(), queries.size, true);
}

// Turns the queries' rows of a head into a strip. Lanes without a query hold 0.
void gather_strip(float* strip, Block head, Range queries, int64_t dim) {
  if (queries.size < kStrip) std::fill_n(strip, dim * kStrip, 0.0f);
  transpose_block({strip, kStrip}, head.from(queries.first, 0), queries.size, dim);
}

void scatter_strip(Block head, float* strip, Range queries, int64_t dim) {
  transpose_block(head.from(queries.first, 0), {strip, kStrip}, dim, queries.size);
}

// scores[key, query] = k . q, or -infinity where the key comes after the query.
void score_strip(const Geometry& geometry, const Workspace& work, Block query, Range queries) {
  gather_strip(work.operand, query, queries, geometry.dim);
  dot_with_rows(work.scores, work.keys, work.operand, geometry, queries.end());
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    for (int64_t i = lane + 1; i < queries.size; ++i) {
      float* const row = work.scores + (queries.first + i) * kStrip;
      const auto masked = hn::FirstN(kFloats, std::min(i - lane, kLanes));
      store(row, lane, hn::IfThenElse(masked, splat(-INFINITY), load(row, lane)));
    }
  }
}

// `out` and `lse` are the head's.
void attend_strip(const Geometry& geometry, const Workspace& work, Block out, float* lse, Block query, Range queries) {
  const int64_t keys = queries.first + queries.size;
  float* const scores = work.scores;
  score_strip(geometry, work, query, queries);

  float tops[kStrip];
  float sums[kStrip];
  const Floats to_exponent = splat(geometry.scale * kLog2E);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    Floats top = splat(-INFINITY);  // Max may drop a NaN, but the sum keeps it
    for (int64_t key = 0; key < keys; ++key) top = hn::Max(top, load(scores, key * kStrip + lane));
    Floats sum = splat(0);
    for (int64_t i = lane; i < keys * kStrip; i += kStrip) {
      const Floats weight = power_of_two((load(scores, i) - top) * to_exponent);
      store(scores, i, weight);
      sum += weight;
    }
    store(tops, lane, top);
    store(sums, lane, sum);
  }
  for (int64_t i = 0; i < queries.size; ++i) lse[queries.first + i] = tops[i] * geometry.scale + std::log(sums[i]);

  mix_rows(work.result, work.values, scores, geometry, keys);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    const Floats inverse = splat(1) / load(sums, lane);
    for (int64_t i = lane; i < geometry.dim * kStrip; i += kStrip)
      store(work.result, i, load(work.result, i) * inverse);
  }
  scatter_strip(out, work.result, queries, geometry.dim);
}

void attend(const Tensor& out, const Tensor& lse, const Tensor& qkv, const HeadLayout& layout) {
  constexpr int64_t kTaskQueries = 512;
  const Geometry geometry{layout, qkv.size(1)};
  const Cut spans{geometry.time, kTaskQueries};
  const int64_t heads = qkv.size(0) * layout.heads;
  const Scratch scratch(qkv.device(), Workspace::floats(geometry));
  parallel_for(heads * spans.count(), [&](int64_t task, int thread) {
    const Range span = spans[spans.count() - 1 - task / heads];  // the latest queries have the most keys
    const int64_t end = span.first + span.size;
    const int64_t sequence = task % heads / layout.heads;
    const int64_t head = task % layout.heads;
    const int64_t kv_head = head / layout.group_size();
    const Workspace work(geometry, scratch.of(thread));
    copy_block({work.keys, geometry.pitch}, geometry.key(qkv, sequence, kv_head), end, geometry.dim);
    copy_block({work.values, geometry.pitch}, geometry.value(qkv, sequence, kv_head), end, geometry.dim);
    for (int64_t first = span.first; first < end; first += kStrip) {
      attend_strip(geometry, work, geometry.output(out, sequence, head), geometry.log_sums(lse, sequence, head),
                   geometry.query(qkv, sequence, head), {first, std::min(kStrip, end - first)});
    }
  });
}

// What the backward pass needs besides.
struct GradientWorkspace : Workspace {
  GradientWorkspace(const Geometry& geometry, float* memory)
      : Workspace(geometry, memory),
        dkeys(end),
        dvalues(dkeys + geometry.time * geometry.pitch),
        rows(dvalues + geometry.time * geometry.pitch),
        dscores(rows + kStrip * kStrip) {}

  static int64_t floats(const Geometry& geometry) {
    return Workspace::floats(geometry) + 2 * geometry.time * geometry.pitch + (kStrip + geometry.time) * kStrip;
  }

  float* dkeys;    // [T, pitch]
  float* dvalues;  // [T, pitch]
  float* rows;     // strip of kStrip
  float* dscores;  // strip of T
};

// One query head's share of the backward pass's tensors.
struct HeadGradient {
  Block dquery;
  Block dout;
  Block out;
  Block query;
  const float* lse;
};

// sum[key, :] += the sum over the strip's queries of weights[key, query] head[query, :].
void add_to_keys(const Geometry& geometry, const GradientWorkspace& work, float* sum, const float* weights, Block head,
                 Range queries) {
  for (int64_t column = 0; column < geometry.dim; column += kStrip) {
    copy_block({work.rows, kStrip}, head.from(queries.first, column), queries.size,
               std::min(kStrip, geometry.dim - column));
    add_weighted_rows({sum + column, geometry.pitch}, weights, work.rows, queries);
  }
}

// With p the probabilities: dv += p dout; ds = scale p (v . dout - out . dout); dk += ds q; dq = ds k.
void differentiate_strip(const Geometry& geometry, const GradientWorkspace& work, const HeadGradient& head,
                         Range queries) {
  const int64_t keys = queries.first + queries.size;
  float* const scores = work.scores;
  float* const dscores = work.dscores;
  score_strip(geometry, work, head.query, queries);
  gather_strip(work.operand, head.dout, queries, geometry.dim);
  gather_strip(work.result, head.out, queries, geometry.dim);
  dot_with_rows(dscores, work.values, work.operand, geometry, keys);

  float log_sums[kStrip] = {};
  std::copy_n(head.lse + queries.first, queries.size, log_sums);
  const Floats scale = splat(geometry.scale);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    Floats expected = splat(0);
    for (int64_t i = lane; i < geometry.dim * kStrip; i += kStrip) {
      expected = hn::MulAdd(load(work.operand, i), load(work.result, i), expected);
    }
    const Floats log_sum = load(log_sums, lane);
    for (int64_t i = lane; i < keys * kStrip; i += kStrip) {
      const Floats p = power_of_two((load(scores, i) * scale - log_sum) * splat(kLog2E));
      store(scores, i, p);
      store(dscores, i, p * scale * (load(dscores, i) - expected));
    }
  }

  add_to_keys(geometry, work, work.dvalues, scores, head.dout, queries);
  add_to_keys(geometry, work, work.dkeys, dscores, head.query, queries);
  mix_rows(work.result, work.keys, dscores, geometry, keys);
  scatter_strip(head.dquery, work.result, queries, geometry.dim);
}

// A task owns one key head and the query heads that read it, so no two tasks add to the same gradient.
void differentiate_attention(const Tensor& dqkv, const Tensor& dout, const Tensor& out, const Tensor& lse,
                             const Tensor& qkv, const HeadLayout& layout) {
  const Geometry geometry{layout, qkv.size(1)};
  const Cut strips{geometry.time, kStrip};
  const Scratch scratch(qkv.device(), GradientWorkspace::floats(geometry));
  parallel_for(qkv.size(0) * layout.kv_heads, [&](int64_t task, int thread) {
    const int64_t sequence = task / layout.kv_heads;
    const int64_t kv_head = task % layout.kv_heads;
    const GradientWorkspace work(geometry, scratch.of(thread));
    const auto copy_head = [&](Block to, Block from) { copy_block(to, from, geometry.time, geometry.dim); };
    copy_head({work.keys, geometry.pitch}, geometry.key(qkv, sequence, kv_head));
    copy_head({work.values, geometry.pitch}, geometry.value(qkv, sequence, kv_head));
    std::fill(work.dkeys, work.dscores, 0.0f);
    for (int64_t h = kv_head * layout.group_size(); h < (kv_head + 1) * layout.group_size(); ++h) {
      const HeadGradient head{.dquery = geometry.query(dqkv, sequence, h),
                              .dout = geometry.output(dout, sequence, h),
                              .out = geometry.output(out, sequence, h),
                              .query = geometry.query(qkv, sequence, h),
                              .lse = geometry.log_sums(lse, sequence, h)};
      for (int64_t strip = 0; strip < strips.count(); ++strip) differentiate_strip(geometry, work, head, strips[strip]);
    }
    copy_head(geometry.key(dqkv, sequence, kv_head), {work.dkeys, geometry.pitch});
    copy_head(geometry.value(dqkv, sequence, kv_head), {work.dvalues, geometry.pitch});
  });
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(differentiate_attention);

void CpuDevice::attention_forward(const Tensor& out, const Tensor& lse, const Tensor& qkv, const HeadLayout& layout) {
  HWY_DYNAMIC_DISPATCH(attend)(out, lse, qkv, layout);
}

void CpuDevice::attention_backward(const Tensor& dqkv, const Tensor& dout, const Tensor& out, const Tensor& lse,
                                   const Tensor& qkv, const HeadLayout& layout) {
  HWY_DYNAMIC_DISPATCH(differentiate_attention)(dqkv, dout, out, lse, qkv, layout);
}

}  // namespace lathe::cpu
#endif

// Causal attention, one strip of queries at a time.
//
// A strip is two vectors wide, with a query in each lane. It has a row for each key that any of its queries sees, so
// other keys cost nothing, and the working memory grows with T rather than T x T. With queries across the lanes, the
// softmax runs down the rows and needs no reduction within a vector. The matmuls are too thin for the matrix library,
// so they have a register-tile loop of their own.
#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/lookahead.h"
#include "runtime/cpu/matmul/tiling.h"
#include "runtime/cpu/matrix_copy.h"
#include "runtime/cpu/scratch.h"
#include "runtime/host/parallel.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/attention.cpp"
#include "runtime/cpu/simd.h"
// Builds on simd.h.
#include "runtime/cpu/matmul/strip.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// The sizes of one call.
struct Geometry {
  explicit Geometry(const AttentionArgs& args)
      : time(args.q.size(1)),
        heads(args.q.size(2)),
        group_size(heads / args.k.size(2)),
        dim(args.q.size(3)),
        value_dim(args.v.size(3)),
        scale(args.scale),
        first_key(args) {}

  int64_t time;
  int64_t heads;
  int64_t group_size;
  int64_t dim;
  int64_t value_dim;
  float scale;
  FirstKey first_key;
  int64_t larger_dim = std::max(dim, value_dim);
  int64_t pitch = spread_pitch(round_up(larger_dim, kStrip));  // of a head's fp32 copy

  // The keys that any of these queries sees.
  Range keys_of(int64_t sequence, Range queries) const {
    const int64_t first = first_key(sequence, static_cast<int>(queries.first));
    return {first, queries.end() - first};
  }

  // Cuts each of `count` heads into whole strips, so that every thread gets several tasks.
  Cut chunks_for(int64_t count) const {
    Cut chunks{time, 512};
    while (chunks.step > kStrip && count * chunks.count() < 4 * thread_count()) chunks.step /= 2;
    return chunks;
  }
};

// [T, D]: one head of x [B, T, heads, D].
MatrixView head_of(const Tensor& x, int64_t sequence, int64_t head) {
  return {Values(x) + (sequence * x.stride(0) + head * x.size(3)), x.stride(1)};
}

// One query head of one sequence.
struct QueryHead {
  QueryHead(const AttentionArgs& args, int64_t b, int64_t head)
      : sequence(b),
        q(head_of(args.q, b, head)),
        out(head_of(args.out, b, head)),
        lse(args.lse.data<float>() + (b * args.q.size(2) + head) * args.q.size(1)),
        max_logits(Values(args.max_logits) + (b * args.q.size(2) + head) * args.q.size(1)) {}

  int64_t sequence;
  MatrixView q;
  MatrixView out;
  float* lse;
  Values max_logits;  // optional
};

// One thread's working memory, for both passes. A "strip of n" is [n, kStrip].
struct Workspace {
  Workspace(const Geometry& geometry, float* memory)
      : keys(memory),
        values(keys + geometry.time * geometry.pitch),
        scores(values + geometry.time * geometry.pitch),
        operand(scores + geometry.time * kStrip),
        result(operand + geometry.larger_dim * kStrip),
        end(result + geometry.larger_dim * kStrip) {}

  static int64_t floats(const Geometry& geometry) {
    return 2 * geometry.time * geometry.pitch + (geometry.time + 2 * geometry.larger_dim) * kStrip;
  }

  void copy_keys_and_values(const Geometry& geometry, const AttentionArgs& args, int64_t sequence, int64_t kv_head,
                            Range rows) const {
    const auto copy = [&](float* to, const Tensor& x) {
      copy_matrix(MatrixView{to, geometry.pitch}.from(rows.first, 0), head_of(x, sequence, kv_head).from(rows.first, 0),
                  rows.size, x.size(3));
    };
    copy(keys, args.k);
    copy(values, args.v);
  }

  float* keys;     // [T, pitch]
  float* values;   // [T, pitch]
  float* scores;   // strip of T, from the first key that is seen
  float* operand;  // strip of D
  float* result;   // strip of D
  float* end;
};

// The three forms of matmul, each compiled once with its constant strides. `head` is a copy [T, pitch] with `dim`
// columns, and the rows of `out` or `weights` are the given keys.
// out[key, query] = head[key, :] . operand[:, query]
HWY_NOINLINE void dot_with_rows(float* out, const float* head, int64_t pitch, float* operand, int64_t dim, Range keys) {
  multiply_strip({out, kStrip}, {head + keys.first * pitch, pitch, 1}, {operand, kStrip}, keys.size, dim, false);
}

// out[:, query] = the sum over the keys of weights[key, query] head[key, :]
HWY_NOINLINE void mix_rows(float* out, const float* head, int64_t pitch, float* weights, int64_t dim, Range keys) {
  multiply_strip({out, kStrip}, {head + keys.first * pitch, 1, pitch}, {weights, kStrip}, dim, keys.size, false);
}

// sum[key, :kStrip] += the sum over the queries of weights[key, query] rows[query, :]
HWY_NOINLINE void add_weighted_rows(Strip sum, const float* weights, float* rows, int64_t keys, int64_t queries) {
  multiply_strip(sum, {weights, kStrip, 1}, {rows, kStrip}, keys, queries, true);
}

// Turns the queries' rows of a head into a strip. Lanes without a query hold 0.
void gather_strip(float* strip, MatrixView head, Range queries, int64_t dim) {
  if (queries.size < kStrip) std::fill_n(strip, dim * kStrip, 0.0f);
  transpose_matrix({strip, kStrip}, head.from(queries.first, 0), queries.size, dim);
}

// A head's rows lie too far apart for the hardware to prefetch them.
HWY_INLINE void prefetch_strip(MatrixView head, int64_t first, int64_t end, int64_t dim) {
  Lookahead(head.from(first, 0), std::min(kStrip, end - first), dim, 1).take_turn();
}

void scatter_strip(MatrixView head, float* strip, Range queries, int64_t dim) {
  transpose_matrix(head.from(queries.first, 0), {strip, kStrip}, dim, queries.size);
}

// scores[key, query] = k . q, or -infinity where the query does not see the key.
void score_strip(const Geometry& geometry, const Workspace& work, const QueryHead& head, Range queries, Range keys) {
  gather_strip(work.operand, head.q, queries, geometry.dim);
  dot_with_rows(work.scores, work.keys, geometry.pitch, work.operand, geometry.dim, keys);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {  // keys after the query
    for (int64_t key = std::max(keys.first, queries.first + lane + 1); key < keys.end(); ++key) {
      float* const row = work.scores + (key - keys.first) * kStrip;
      const auto masked = hn::FirstN(kFloats, std::min(key - queries.first - lane, kLanes));
      store(row, lane, hn::IfThenElse(masked, splat(-INFINITY), load(row, lane)));
    }
  }
  for (int64_t lane = queries.size - 1; lane > 0; --lane) {  // keys before the first that the query sees
    const int64_t hidden = geometry.first_key(head.sequence, static_cast<int>(queries.first + lane)) - keys.first;
    if (hidden <= 0) break;
    for (int64_t key = 0; key < std::min(hidden, keys.size); ++key) work.scores[key * kStrip + lane] = -INFINITY;
  }
}

void attend_strip(const Geometry& geometry, const Workspace& work, const QueryHead& head, Range queries) {
  float* const scores = work.scores;
  const Range keys = geometry.keys_of(head.sequence, queries);
  score_strip(geometry, work, head, queries, keys);

  float tops[kStrip];
  float sums[kStrip];
  const Floats to_exponent = splat(geometry.scale * kLog2E);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    Floats top = splat(-INFINITY);  // Max may drop a NaN, but the sum keeps it
    for (int64_t key = 0; key < keys.size; ++key) top = hn::Max(top, load(scores, key * kStrip + lane));
    Floats sum = splat(0);
    for (int64_t i = lane; i < keys.size * kStrip; i += kStrip) {
      const Floats weight = power_of_two((load(scores, i) - top) * to_exponent);
      store(scores, i, weight);
      sum += weight;
    }
    store(tops, lane, top);
    store(sums, lane, sum);
  }
  for (int64_t i = 0; i < queries.size; ++i) head.lse[queries.first + i] = tops[i] * geometry.scale + std::log(sums[i]);
  for (int64_t i = 0; head.max_logits && i < queries.size; ++i)
    head.max_logits.set(queries.first + i, tops[i] * geometry.scale);

  mix_rows(work.result, work.values, geometry.pitch, scores, geometry.value_dim, keys);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    const Floats inverse = splat(1) / load(sums, lane);
    for (int64_t i = lane; i < geometry.value_dim * kStrip; i += kStrip)
      store(work.result, i, load(work.result, i) * inverse);
  }
  scatter_strip(head.out, work.result, queries, geometry.value_dim);
}

void attend(const AttentionArgs& args) {
  const Geometry geometry(args);
  const int64_t heads = args.q.size(0) * geometry.heads;
  const Cut chunks = geometry.chunks_for(heads);
  const Scratch scratch(args.q.device(), Workspace::floats(geometry));
  parallel_for(heads * chunks.count(), [&](int64_t task, int thread) {
    const Range queries = chunks[chunks.count() - 1 - task / heads];  // the latest queries have the most keys
    const int64_t sequence = task % heads / geometry.heads;
    const int64_t h = task % geometry.heads;
    const QueryHead head(args, sequence, h);
    const Workspace work(geometry, scratch.of(thread));
    work.copy_keys_and_values(geometry, args, sequence, h / geometry.group_size, geometry.keys_of(sequence, queries));
    for (int64_t first = queries.first; first < queries.end(); first += kStrip) {
      prefetch_strip(head.q, first + kStrip, queries.end(), geometry.dim);
      prefetch_strip(head.out, first, queries.end(), geometry.value_dim);
      attend_strip(geometry, work, head, {first, std::min(kStrip, queries.end() - first)});
    }
  });
}

// The backward pass's additional working memory.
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

// sum[key, :] += the sum over the strip's queries of weights[key, query] head[query, :dim].
void add_to_keys(Strip sum, const float* weights, MatrixView head, int64_t dim, Range keys, Range queries,
                 float* rows) {
  for (int64_t column = 0; column < dim; column += kStrip) {
    copy_matrix({rows, kStrip}, head.from(queries.first, column), queries.size, std::min(kStrip, dim - column));
    add_weighted_rows({sum.data + keys.first * sum.pitch + column, sum.pitch}, weights, rows, keys.size, queries.size);
  }
}

// With p the probabilities, and ds = scale p (v . dout - out . dout), this leaves p in scores and ds in dscores.
void differentiate_scores(const Geometry& geometry, const GradientWorkspace& work, const QueryHead& head,
                          MatrixView dout, Range queries, Range keys) {
  float* const scores = work.scores;
  float* const dscores = work.dscores;
  score_strip(geometry, work, head, queries, keys);
  gather_strip(work.operand, dout, queries, geometry.value_dim);
  gather_strip(work.result, head.out, queries, geometry.value_dim);
  dot_with_rows(dscores, work.values, geometry.pitch, work.operand, geometry.value_dim, keys);

  float log_sums[kStrip] = {};
  std::copy_n(head.lse + queries.first, queries.size, log_sums);
  const Floats scale = splat(geometry.scale);
  for (int64_t lane = 0; lane < kStrip; lane += kLanes) {
    Floats expected = splat(0);
    for (int64_t i = lane; i < geometry.value_dim * kStrip; i += kStrip) {
      expected = hn::MulAdd(load(work.operand, i), load(work.result, i), expected);
    }
    const Floats log_sum = load(log_sums, lane);
    for (int64_t i = lane; i < keys.size * kStrip; i += kStrip) {
      const Floats p = power_of_two((load(scores, i) * scale - log_sum) * splat(kLog2E));
      store(scores, i, p);
      store(dscores, i, p * scale * (load(dscores, i) - expected));
    }
  }
}

// A part of the backward pass: what some queries of some heads, which share a key head, do with some keys.
struct GradientTask {
  int64_t sequence;
  Range heads;
  Range queries;  // whole strips
  Range keys;
  bool owns_queries;  // it has all keys of its queries, and writes their dq
  bool owns_keys;     // it has all queries of its keys, and writes their dk and dv
};

// dv += p dout; dk += ds q; dq = ds k.
void differentiate_part(const Geometry& geometry, const AttentionArgs& args, const AttentionGradients& d,
                        const GradientTask& task, const GradientWorkspace& work) {
  const int64_t kv_head = task.heads.first / geometry.group_size;
  const auto rows_of = [&](float* copy) { return MatrixView{copy, geometry.pitch}.from(task.keys.first, 0); };
  work.copy_keys_and_values(geometry, args, task.sequence, kv_head, task.keys);
  if (task.owns_keys) {
    for (float* sum : {work.dkeys, work.dvalues})
      std::fill_n(rows_of(sum).first.fp32(), task.keys.size * geometry.pitch, 0.0f);
    std::fill_n(work.rows, kStrip * kStrip, 0.0f);
  }
  for (int64_t h = task.heads.first; h < task.heads.end(); ++h) {
    const QueryHead head(args, task.sequence, h);
    const MatrixView dout = head_of(d.dout, task.sequence, h);
    for (int64_t first = task.queries.first; first < task.queries.end(); first += kStrip) {
      const Range queries{first, std::min(kStrip, task.queries.end() - first)};
      const int64_t first_key = std::max(task.keys.first, geometry.keys_of(task.sequence, queries).first);
      const Range keys{first_key, std::min(task.keys.end(), queries.end()) - first_key};
      if (keys.size <= 0) break;
      prefetch_strip(head.q, queries.end(), task.queries.end(), geometry.dim);
      for (const MatrixView& x : {dout, head.out})
        prefetch_strip(x, queries.end(), task.queries.end(), geometry.value_dim);
      if (task.owns_queries) prefetch_strip(head_of(d.dq, task.sequence, h), first, queries.end(), geometry.dim);
      differentiate_scores(geometry, work, head, dout, queries, keys);
      if (task.owns_keys) {
        add_to_keys({work.dvalues, geometry.pitch}, work.scores, dout, geometry.value_dim, keys, queries, work.rows);
        add_to_keys({work.dkeys, geometry.pitch}, work.dscores, head.q, geometry.dim, keys, queries, work.rows);
      }
      if (!task.owns_queries) continue;
      mix_rows(work.result, work.keys, geometry.pitch, work.dscores, geometry.dim, keys);
      scatter_strip(head_of(d.dq, task.sequence, h), work.result, queries, geometry.dim);
    }
  }
  if (!task.owns_keys) return;
  for (const auto& [gradient, sum] : {std::pair{&d.dk, work.dkeys}, {&d.dv, work.dvalues}}) {
    copy_matrix(head_of(*gradient, task.sequence, kv_head).from(task.keys.first, 0), rows_of(sum), task.keys.size,
                gradient->size(3));
  }
}

// No two tasks add to the same gradient. One task for each key head does the least work. If that would leave many
// threads idle, chunks of keys and chunks of queries get tasks of their own. Both kinds compute p and ds, which is 7
// matmuls for 5, and every sum keeps its order.
std::vector<GradientTask> gradient_tasks(const Geometry& geometry, int64_t sequences) {
  const int64_t group = geometry.group_size;
  const int64_t kv_heads = sequences * geometry.heads / group;
  const bool splits = 2 * round_up(kv_heads, thread_count()) > 3 * kv_heads;
  const Cut chunks = splits ? geometry.chunks_for(kv_heads) : Cut{geometry.time, geometry.time};
  std::vector<GradientTask> tasks;
  for (int64_t i = 0; i < chunks.count(); ++i) {  // the longest first
    const Range keys = chunks[i];
    const Range queries = chunks[chunks.count() - 1 - i];
    for (int64_t b = 0; b < sequences; ++b) {
      for (int64_t h = 0; h < geometry.heads; ++h) {
        if (h % group == 0)
          tasks.push_back({b, {h, group}, {keys.first, geometry.time - keys.first}, keys, !splits, true});
        if (splits) tasks.push_back({b, {h, 1}, queries, geometry.keys_of(b, queries), true, false});
      }
    }
  }
  return tasks;
}

void differentiate_attention(const AttentionArgs& args, const AttentionGradients& d) {
  const Geometry geometry(args);
  const std::vector<GradientTask> tasks = gradient_tasks(geometry, args.q.size(0));
  const Scratch scratch(args.q.device(), GradientWorkspace::floats(geometry));
  parallel_for(std::ssize(tasks), [&](int64_t task, int thread) {
    differentiate_part(geometry, args, d, tasks[task], GradientWorkspace(geometry, scratch.of(thread)));
  });
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(differentiate_attention);

void CpuDevice::attention_forward(const AttentionArgs& args) { HWY_DYNAMIC_DISPATCH(attend)(args); }

void CpuDevice::attention_backward(const AttentionArgs& args, const AttentionGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(differentiate_attention)(args, gradients);
}

}  // namespace lathe::cpu
#endif

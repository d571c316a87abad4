// Choosing experts, and sorting the choices by expert, on any device and without waiting for it.
//
// The sort counts. Each sequence's choices are cut into chunks; a thread for each chunk and expert counts its
// matches. Sums of the counts, over earlier experts, earlier sequences and earlier chunks of the same sequence, give
// each thread its first row, and it then hands out the rows in order.
#include <cmath>
#include <stdexcept>

#include "runtime/base/integer.h"
#include "runtime/for_each.h"
#include "runtime/ops/experts.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

constexpr int64_t kChunk = 256;

struct Choices {
  int32_t* experts;  // [N, K]
  int64_t expert_count;
  int64_t top_k;
};

// What experts are ranked by.
struct Merits {
  const float* scores;  // [N, E]
  const float* bias;    // optional
  int64_t expert_count;

  LATHE_HOST_DEVICE float operator()(int64_t token, int64_t expert) const {
    const float biased = scores[token * expert_count + expert] + (bias != nullptr ? bias[expert] : 0);
    return biased != biased ? INFINITY : biased;
  }
};

struct Groups {
  Merits merits;
  ExpertGroups groups;
  int64_t size;
  float* group_scores;  // [N, groups]
};

struct ScoreGroup : Groups {
  LATHE_HOST_DEVICE void operator()(int64_t token, int64_t group) const {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int64_t e = group * size; e < (group + 1) * size; ++e) {
      const float merit = merits(token, e);
      second = fmaxf(second, fminf(best, merit));
      best = fmaxf(best, merit);
    }
    group_scores[token * groups.count + group] = best + second;
  }
};

// An expert outside the best groups gets -infinity: a biased score may be below 0.
struct KeepBestGroups : Groups {
  float* kept;  // [N, E]

  LATHE_HOST_DEVICE void operator()(int64_t token, int64_t expert) const {
    const float* scores = group_scores + token * groups.count;
    const int64_t own = expert / size;
    int64_t better = 0;
    for (int64_t g = 0; g < groups.count; ++g)
      better += scores[g] > scores[own] || (scores[g] == scores[own] && g < own) ? 1 : 0;
    kept[token * merits.expert_count + expert] = better < groups.top ? merits(token, expert) : -INFINITY;
  }
};

Tensor merits_in_best_groups(const Tensor& scores, const Merits& merits, ExpertGroups groups) {
  const int64_t tokens = scores.numel() / merits.expert_count;
  const Tensor group_scores = Tensor::empty(scores.device(), {tokens, groups.count});
  Tensor kept = empty_like(scores);
  const Groups all{merits, groups, merits.expert_count / groups.count, group_scores.data<float>()};
  for_each_index(scores.device(), tokens, groups.count, ScoreGroup{all});
  for_each_index(scores.device(), tokens, merits.expert_count, KeepBestGroups{all, kept.data<float>()});
  return kept;
}

// Each choice is the best expert that ranks below the one before.
struct ChooseBest : Choices {
  Merits merits;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t token) const {
    float previous_merit = INFINITY;
    int64_t previous = -1;
    for (int64_t j = 0; j < top_k; ++j) {
      float best_merit = 0;
      int64_t best = -1;
      for (int64_t e = 0; e < expert_count; ++e) {
        const float merit = merits(token, e);
        const bool is_left = merit < previous_merit || (merit == previous_merit && e > previous);
        if (!is_left || (best >= 0 && merit <= best_merit)) continue;
        best_merit = merit;
        best = e;
      }
      experts[token * top_k + j] = static_cast<int32_t>(best);
      previous_merit = best_merit;
      previous = best;
    }
  }
};

struct Chunks : Choices {
  int64_t sequence_choices;  // T K
  int64_t per_sequence;
  float* counts;    // [chunks, E]
  int32_t* before;  // [B + 1, E]: an expert's matches in all earlier sequences

  template <class Visit>
  LATHE_HOST_DEVICE void for_each_match(int64_t chunk, int64_t expert, Visit visit) const {
    const int64_t start = chunk / per_sequence * sequence_choices;
    const int64_t first = chunk % per_sequence * kChunk;
    const int64_t end = first + kChunk < sequence_choices ? first + kChunk : sequence_choices;
    for (int64_t choice = start + first; choice < start + end; ++choice) {
      if (experts[choice] == expert) visit(choice);
    }
  }
};

struct CountMatches : Chunks {
  LATHE_HOST_DEVICE void operator()(int64_t chunk, int64_t expert) const {
    int32_t count = 0;
    for_each_match(chunk, expert, [&count](int64_t /*choice*/) { ++count; });
    counts[chunk * expert_count + expert] = static_cast<float>(count);
  }
};

struct SumOverSequences : Chunks {
  const float* sequence_counts;  // [B, E]
  int64_t sequences;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t expert) const {
    int32_t sum = 0;
    for (int64_t b = 0; b < sequences; ++b) {
      before[b * expert_count + expert] = sum;
      sum += static_cast<int32_t>(sequence_counts[b * expert_count + expert]);
    }
    before[sequences * expert_count + expert] = sum;
  }
};

struct SumOverExperts {
  int32_t* offsets;
  const int32_t* totals;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t expert) const {
    int32_t sum = 0;
    for (int64_t e = 0; e < expert; ++e) sum += totals[e];
    offsets[expert] = sum;
  }
};

struct HandOutRows : Chunks {
  const int32_t* offsets;
  int32_t* places;
  int32_t* tokens;

  LATHE_HOST_DEVICE void operator()(int64_t chunk, int64_t expert) const {
    const int64_t b = chunk / per_sequence;
    int32_t row = offsets[expert] + before[b * expert_count + expert];
    for (int64_t earlier = b * per_sequence; earlier < chunk; ++earlier) {
      row += static_cast<int32_t>(counts[earlier * expert_count + expert]);
    }
    for_each_match(chunk, expert, [&](int64_t choice) {
      tokens[row] = static_cast<int32_t>(choice / top_k);
      places[choice] = row++;
    });
  }
};

// Copies between scores [N, E] and the chosen ones [N, K].
struct MoveChosen : Choices {
  float* all;
  float* chosen;
  bool to_chosen;

  LATHE_HOST_DEVICE void operator()(int64_t token, int64_t j) const {
    float& among_all = all[token * expert_count + experts[token * top_k + j]];
    float& among_chosen = chosen[token * top_k + j];
    if (to_chosen) {
      among_chosen = among_all;
    } else {
      among_all = among_chosen;
    }
  }
};

Choices choices_of(const Routes& routes) {
  return {routes.experts.data<int32_t>(), routes.offsets.numel() - 1, routes.experts.size(1)};
}

void sort_by_expert(Routes& routes, int64_t sequences) {
  Device& device = routes.experts.device();
  const Choices choices = choices_of(routes);
  const int64_t experts = choices.expert_count;
  const int64_t sequence_choices = routes.experts.numel() / sequences;
  const int64_t per_sequence = ceil_div(sequence_choices, kChunk);
  const int64_t count = sequences * per_sequence;
  const Tensor counts = Tensor::empty(device, {sequences, per_sequence, experts});
  const Tensor before = Tensor::empty(device, {sequences + 1, experts}, DType::i32);
  const Chunks chunks{choices, sequence_choices, per_sequence, counts.data<float>(), before.data<int32_t>()};

  auto* offsets = routes.offsets.data<int32_t>();
  for_each_index(device, count, experts, CountMatches{chunks});
  routes.counts = reduced(counts, Reduction::sum, 1).reshaped({sequences, experts});
  for_each_index(device, 1, experts, SumOverSequences{chunks, routes.counts.data<float>(), sequences});
  for_each_index(device, 1, experts + 1, SumOverExperts{offsets, before.at(sequences).data<int32_t>()});
  for_each_index(device, count, experts,
                 HandOutRows{chunks, offsets, routes.places.data<int32_t>(), routes.tokens.data<int32_t>()});
}

Tensor checked_scores(const Tensor& scores) {
  if (!scores || scores.dims() != 3 || scores.dtype() != DType::f32 || scores.numel() == 0) {
    throw std::invalid_argument("routing: expected fp32 scores [B, T, E], got " + describe(scores));
  }
  return contiguous(scores);
}

}  // namespace

Routes choose_experts(const Tensor& scores, const Tensor& bias, int64_t top_k, ExpertGroups groups) {
  const Span span("choose_experts");
  const Tensor input = checked_scores(scores);
  const int64_t tokens = scores.size(0) * scores.size(1);
  const int64_t experts = scores.size(2);
  if (top_k < 1 || top_k > experts || tokens * top_k > INT32_MAX) {
    throw std::invalid_argument("choose_experts: cannot choose " + std::to_string(top_k) + " in " + describe(scores));
  }
  if (bias && (bias.shape() != Shape{experts} || bias.dtype() != DType::f32 || !bias.is_contiguous())) {
    throw std::invalid_argument("choose_experts: a bias of " + describe(bias) + " does not fit " + describe(scores));
  }
  Merits merits{input.data<float>(), bias.data<float>(), experts};
  Tensor limited;
  if (groups.top < groups.count) {
    if (experts % groups.count != 0 || experts < 2 * groups.count || top_k > groups.top * (experts / groups.count)) {
      throw std::invalid_argument("choose_experts: " + std::to_string(groups.count) + " groups do not fit " +
                                  describe(scores));
    }
    limited = merits_in_best_groups(input, merits, groups);
    merits = {limited.data<float>(), nullptr, experts};
  }
  const auto ints = [&](const Shape& shape) { return Tensor::empty(scores.device(), shape, DType::i32); };
  Routes routes{ints({tokens, top_k}), ints({tokens, top_k}), ints({tokens * top_k}), ints({experts + 1}), {}};
  for_each_index(scores.device(), 1, tokens, ChooseBest{choices_of(routes), merits});
  sort_by_expert(routes, scores.size(0));
  return routes;
}

Tensor chosen_scores(const Tensor& scores, const Routes& routes) {
  const Span span("chosen_scores");
  const Tensor input = checked_scores(scores);
  if (input.rows().shape() != Shape{routes.experts.size(0), routes.offsets.numel() - 1}) {
    throw std::invalid_argument("chosen_scores: these routes were not made for " + describe(scores));
  }
  const auto move = [routes](const Tensor& all, const Tensor& chosen, bool to_chosen) {
    for_each_index(all.device(), routes.experts.size(0), routes.experts.size(1),
                   MoveChosen{choices_of(routes), all.data<float>(), chosen.data<float>(), to_chosen});
  };
  Tensor chosen = Tensor::empty(scores.device(), scores.shape().with(2, routes.experts.size(1)));
  move(input, chosen, true);

  record({&scores}, {}, {&chosen}, [move, shape = scores.shape()](Backward& pass) {
    const Tensor dchosen = pass.take();
    const Tensor dscores = Tensor::zeros(dchosen.device(), shape);
    move(dscores, dchosen, false);
    pass.give(0, dscores);
  });
  return chosen;
}

}  // namespace lathe

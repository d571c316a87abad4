#include "apps/train/choices.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "apps/train/session.h"
#include "runtime/base/integer.h"

namespace lathe {
namespace {

// A GPU plans its kernels once for each shape, so there should be few lengths.
constexpr int64_t kLengthStep = 16;

struct MicroBatch {
  std::vector<int64_t> rows;  // places in set.choices
  int64_t length = 0;
};

// Sorting by length leaves little padding. A micro-batch has at most the tokens of one in training, or else one row.
std::vector<MicroBatch> micro_batches_of(const ChoiceSet& set, const RunConfig& config) {
  std::vector<int64_t> order(set.choices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return set.choices[i].inputs(); });

  const int64_t tokens = config.train.micro_batch_size * config.train.seq_len;
  std::vector<MicroBatch> batches;
  for (auto next = order.begin(); next != order.end();) {
    const int64_t length = std::min(round_up(set.choices[*next].inputs(), kLengthStep), config.model.max_seq_len);
    const int64_t rows = std::clamp<int64_t>(tokens / length, 1, order.end() - next);
    batches.push_back({{next, next + rows}, length});
    next += rows;
  }
  return batches;
}

// Padding comes after a row's tokens, so they never attend to it. Only a continuation has targets, and so losses.
std::vector<double> score_rows(const Transformer& model, const ChoiceSet& set, const MicroBatch& batch) {
  const Shape shape{std::ssize(batch.rows), batch.length};
  std::vector<int32_t> tokens(shape.numel(), 0), targets(shape.numel(), -1);
  for (int64_t row = 0; row < shape[0]; ++row) {
    const Choice& choice = set.choices[batch.rows[row]];
    const int64_t end = row * batch.length + choice.inputs();
    std::copy_backward(choice.tokens.begin(), choice.tokens.end() - 1, tokens.begin() + end);
    std::copy_backward(choice.tokens.end() - choice.continuation, choice.tokens.end(), targets.begin() + end);
  }
  const auto upload = [&](std::span<const int32_t> ids) { return Tensor::from_ints(model.device(), shape, ids); };
  const std::vector<float> losses = model.token_losses(upload(tokens), upload(targets)).to_floats();
  std::vector<double> scores(batch.rows.size());
  for (int64_t i = 0; i < std::ssize(losses); ++i) scores[i / batch.length] -= losses[i];
  return scores;
}

}  // namespace

// In each round, rank r takes the round's micro-batch r.
std::optional<std::vector<double>> score_choices(Session& session, const ChoiceSet& set,
                                                 FunctionRef<bool(int64_t done)> stops) {
  const std::vector<MicroBatch> batches = micro_batches_of(set, session.config);
  std::vector<double> scores(set.choices.size());
  int64_t done = 0;
  for (int64_t first = 0; first < std::ssize(batches); first += session.world.size()) {
    if (stops(done)) return std::nullopt;
    const int64_t count = std::min<int64_t>(session.world.size(), std::ssize(batches) - first);
    std::vector<double> mine;
    for (const int64_t j : session.parallel->share_of(count)) mine = score_rows(session.model, set, batches[first + j]);
    const std::vector<std::vector<double>> by_rank = session.world.all_gather(mine);
    for (int64_t j = 0; j < count; ++j) {
      const std::vector<int64_t>& rows = batches[first + j].rows;
      for (size_t row = 0; row < rows.size(); ++row) {
        scores[rows[row]] = by_rank[j][row];
        done += set.choices[rows[row]].inputs();
      }
    }
  }
  return scores;
}

std::array<std::pair<std::string, double>, 3> accuracies(const ChoiceSet& set, const std::vector<double>& scores) {
  const bool is_finite = std::ranges::all_of(scores, [](double score) { return std::isfinite(score); });
  const auto share_won = [&](int64_t Choice::* divisor) -> double {
    const auto merit = [&](int64_t i) {
      return scores[i] / static_cast<double>(divisor ? set.choices[i].*divisor : 1);
    };
    double won = 0;
    for (const auto& [first, count, label] : set.examples) {
      int64_t best = first;
      for (int64_t i = first + 1; i < first + count; ++i) {
        if (merit(i) > merit(best)) best = i;
      }
      if (best == first + label) ++won;
    }
    return is_finite ? won / static_cast<double>(set.examples.size()) : NAN;
  };
  return {{{"acc", share_won(nullptr)},
           {"acc_norm", share_won(&Choice::code_points)},
           {"acc_token", share_won(&Choice::continuation)}}};
}

}  // namespace lathe

#include "dist/spectra.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>
#include <vector>

#include "optim/element/sums.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

constexpr double kTolerance = 1e-6;

double sum_of_squares(const Tensor& matrix) { return reduced(matrix, Reduction::sum_squares, 0, 1).item(); }

// a a' / divisor.
Tensor gram(const Tensor& a, double divisor) {
  return product(a, a.transposed(), {.alpha = static_cast<float>(1 / divisor), .symmetric = true});
}

// Elements [first, first + count) of a parameter, in one of a rank's shards.
struct Piece {
  int64_t param;
  int64_t first;
  int64_t count;
  int64_t rank;
  int64_t shard;
  int64_t in_shard;  // where it begins there
};

// Each matrix as the pieces that ranks would save of it. So no piece is there twice.
std::map<UnitId, std::vector<Piece>> locate_matrices(const Weights& weights, const DataParallel& parallel) {
  const std::vector<ParamInfo>& params = weights.registry().params();
  const std::vector<Shard>& shards = weights.store().shards();
  std::vector<Piece> mine;
  for (int64_t i = 0; i < std::ssize(shards); ++i) {
    const Shard& shard = shards[i];
    if (!params[shard.param].is_matrix() || !parallel.saves(shard.param)) continue;
    const int64_t count = std::min(shard.size(), params[shard.param].unit_size());  // whole units, or a part of one
    for (int64_t at = 0; at < shard.size(); at += count) {
      mine.push_back({shard.param, shard.first + at, count, parallel.world().rank(), i, at});
    }
  }
  std::map<UnitId, std::vector<Piece>> matrices;
  for (const std::vector<Piece>& theirs : parallel.world().all_gather(mine)) {
    for (const Piece& piece : theirs)
      matrices[{piece.param, piece.first / params[piece.param].unit_size()}].push_back(piece);
  }
  return matrices;
}

// One matrix for a rank to measure.
struct Job {
  UnitId matrix;
  int rank;
};

// In a round, each rank measures at most one matrix, of which it has a piece.
std::vector<std::vector<Job>> share_out(const std::map<UnitId, std::vector<Piece>>& matrices, int ranks) {
  std::vector<std::vector<Job>> rounds;
  std::vector<size_t> taken(ranks);
  for (const auto& [matrix, pieces] : matrices) {
    const int64_t rank = std::ranges::min(pieces, {}, [&](const Piece& piece) { return taken[piece.rank]; }).rank;
    if (taken[rank] == rounds.size()) rounds.emplace_back();
    rounds[taken[rank]++].push_back({matrix, static_cast<int>(rank)});
  }
  return rounds;
}

// Returns this rank's matrix of the round, if it has one.
Tensor gather_matrix(const Weights& weights, Communicator& world, const std::vector<Job>& round,
                     const std::map<UnitId, std::vector<Piece>>& matrices) {
  const auto values_of = [&](const Piece& piece) {
    return weights.store().shards()[piece.shard].value().sliced(0, piece.in_shard, piece.in_shard + piece.count);
  };
  Tensor whole;
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (const Job& job : round) {
    const ParamInfo& param = weights.registry().params()[job.matrix.param];
    const bool is_mine = job.rank == world.rank();
    if (is_mine) whole = Tensor::empty(weights.store().device(), {param.rows(), param.cols()});
    for (const Piece& piece : matrices.at(job.matrix)) {
      const int64_t begin = piece.first % param.unit_size();
      const Tensor place = is_mine ? whole.reshaped({-1}).sliced(0, begin, begin + piece.count) : Tensor();
      if (piece.rank != world.rank()) {
        if (is_mine) receives.push_back({static_cast<int>(piece.rank), place});
      } else if (is_mine) {
        copy_into(place, values_of(piece));
      } else {
        sends.push_back({job.rank, contiguous(values_of(piece), DType::f32)});
      }
    }
  }
  if (world.size() > 1) world.exchange(sends, receives)->wait();
  return whole;
}

}  // namespace

// By repeated squaring, which is a power iteration of 2^i steps on all vectors at once. For W or W', whichever is wide:
//
//   A[0] = W W' / |W|^2        f[i] = |A[i]|^2        A[i + 1] = A[i]^2 / f[i]        (Frobenius norms)
//
// Each A[i] has trace 1, so its largest eigenvalue p[i] lies between f[i] and sqrt(f[i]). With p[i + 1] = p[i]^2 /
// f[i], log p[0] is the sum of log(f[i]) / 2^(i + 1), and the last term taken bounds all the rest. As f[i] >= 1 / rows,
// that takes at most 25 squarings, and about 10 for a random matrix. The stable rank is 1 / p[0].
Spectrum spectrum_of(const Tensor& matrix) {
  const double squared_norm = sum_of_squares(matrix);
  if (!std::isfinite(squared_norm)) return {NAN, NAN};
  if (squared_norm < FLT_MIN) return {0, NAN};
  Tensor a = gram(matrix.size(0) <= matrix.size(1) ? matrix : matrix.transposed(), squared_norm);
  double log_p = 0;
  for (int i = 0;; ++i) {
    const double f = sum_of_squares(a);
    const double term = std::ldexp(std::log(f), -(i + 1));
    log_p += term;
    if (!(std::abs(term) > kTolerance)) break;
    a = gram(a, f);
  }
  return {std::sqrt(squared_norm * std::exp(log_p)), std::exp(-log_p)};
}

std::map<int, Spectrum> measure_spectra(const Weights& weights, const DataParallel& parallel) {
  struct Result {
    UnitId matrix;
    Spectrum spectrum;
  };
  Communicator& world = parallel.world();
  const std::map<UnitId, std::vector<Piece>> matrices = locate_matrices(weights, parallel);
  std::vector<Result> mine;
  for (const std::vector<Job>& round : share_out(matrices, world.size())) {
    const Tensor whole = gather_matrix(weights, world, round, matrices);
    if (whole) mine.push_back({std::ranges::find(round, world.rank(), &Job::rank)->matrix, spectrum_of(whole)});
  }

  std::map<UnitId, Spectrum> in_order;  // which fixes the order of each mean's terms
  for (const std::vector<Result>& theirs : world.all_gather(mine)) {
    for (const Result& result : theirs) in_order[result.matrix] = result.spectrum;
  }
  std::map<int, Spectrum> spectra;
  for (const auto& [matrix, one] : in_order) {
    Spectrum& stack = spectra[static_cast<int>(matrix.param)];
    if (one.spectral_norm > stack.spectral_norm || std::isnan(one.spectral_norm))
      stack.spectral_norm = one.spectral_norm;
    stack.stable_rank += one.stable_rank / static_cast<double>(weights.registry().params()[matrix.param].units());
  }
  return spectra;
}

}  // namespace lathe

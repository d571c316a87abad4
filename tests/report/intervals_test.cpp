// Sweeps drawn from a known law, with three sizes and three budgets: do the report's 95% intervals hold the truth?
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "apps/report/scaling.h"

namespace lathe {
namespace {

// AdamW ends at 2.2 (N / N0)^-0.16 (0.65 + 0.35 (tokens per parameter / 20)^-0.5), so its loss at a fixed ratio is a
// power of the compute, 6 N D. Muon acts as if it had `gain` times its tokens, and takes 1.2 times as long for each.
constexpr std::array kParameters = {27e3, 66e3, 160e3};
constexpr std::array kRatios = {10.0, 20.0, 40.0};
constexpr double kSecondsPerToken = 1e-5;
double gain(double n) { return 1.5 * std::pow(n / kParameters[0], -0.1); }
double best_lr(double n) { return 0.01 * std::pow(n / kParameters[0], -0.3); }
double scale(double n) { return 2.2 * std::pow(n / kParameters[0], -0.16); }
double adamw_loss(double n, double tokens) { return scale(n) * (0.65 + 0.35 * std::pow(tokens / n / 20, -0.5)); }
double adamw_tokens(double n, double loss) { return 20 * n * std::pow((loss / scale(n) - 0.65) / 0.35, -2); }

// The shares of a loss's variance that a seed has in common among all runs, among those of a size, and along the trunk
// of one arm and size. The rest is each run's own.
struct World {
  const char* name;
  int seeds = 3;
  double noise = 0.015;
  double everywhere = 0;
  double in_size = 0;
  double in_trunk = 0;
  double muon_noise = 1;  // relative to AdamW's
};

class MadeUpStudy {
 public:
  MadeUpStudy(const World& world, uint64_t seed) : world_(world), random_(seed) {
    for (const double n : kParameters) {
      all.sizes.push_back(fmt::format("{}", n));
      for (const double ratio : kRatios) {
        for (const char* arm : {"adamw", "muon"}) add_search(arm, n, ratio * n);
      }
    }
  }

  Collection all;

 private:
  double shared(const std::string& key) { return shared_.try_emplace(key, normal_(random_)).first->second; }

  double error(const Run& run) {
    const double own = 1 - world_.everywhere - world_.in_size - world_.in_trunk;
    return std::sqrt(world_.everywhere) * shared(fmt::format("{}", run.seed)) +
           std::sqrt(world_.in_size) * shared(fmt::format("{} {}", run.seed, run.size)) +
           std::sqrt(world_.in_trunk) *
               shared(fmt::format("{} {} {} {}", run.seed, run.size, run.arm, run.setting("optimizer.lr"))) +
           std::sqrt(own) * normal_(random_);
  }

  // Rates are a factor of 2 apart, and the winner is off the best one by a factor of 1.2.
  void add_search(const std::string& arm, double n, double tokens) {
    for (const int octaves : {-2, -1, 1, 2}) add(arm, n, tokens, octaves, 1);
    for (int seed = 1; seed <= world_.seeds; ++seed) add(arm, n, tokens, 0, seed);
  }

  void add(const std::string& arm, double n, double tokens, int octaves, int seed) {
    const bool is_muon = arm == "muon";
    const double offset = std::log(1.2) + octaves * std::log(2);
    Run& run = all.runs.emplace_back();
    run.status = "finished";
    run.arm = run.optimizer = arm;
    run.size = all.sizes.back();
    run.seed = seed;
    run.is_trial = true;
    run.is_repeat = seed > 1;
    run.is_winner = seed == 1 && octaves == 0;
    run.searched = {"optimizer.lr"};
    run.settings["optimizer.lr"] = fmt::format("{}", best_lr(n) * std::exp(offset));
    run.aspects[Aspect::model]["model.dim"] = run.size;
    run.non_embedding_parameters = std::llround(n);
    run.flops_per_token = 6 * n;
    run.budget = run.metrics.tokens = std::llround(tokens);
    run.metrics.step = run.budget / 1000;
    run.metrics.step_ms = 1e6 * kSecondsPerToken * (is_muon ? 1.2 : 1) * std::exp(3 * world_.noise * normal_(random_));
    run.loss = adamw_loss(n, tokens * (is_muon ? gain(n) : 1)) + 0.15 * (offset * offset - std::pow(std::log(1.2), 2)) +
               world_.noise * (is_muon ? world_.muon_noise : 1) * error(run);
  }

  World world_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::map<std::string, double> shared_;
};

struct Claim {
  std::string kind;
  Measure measure;
  double truth;
};

// What one chart says of one arm, beside the truth.
void add_claims(const Chart& chart, const Trend& trend, double ratio, const Findings& findings,
                std::vector<Claim>& claims) {
  const std::string kind = chart.name.substr(0, chart.name.find_last_not_of("-0123456789") + 1);
  const bool is_muon = trend.arm == "muon";
  for (size_t i = 0; i < kParameters.size(); ++i) {
    const double n = kParameters.at(i);
    const std::vector<Entry>& longest = findings.comparisons.at(kRatios.size() * i).entries;
    const double target = *std::ranges::find(longest, "adamw", &Entry::arm)->loss;
    const double needed = adamw_tokens(n, target) / (is_muon ? gain(n) : 1);
    const std::map<std::string, double> truths = {
        {"speed-up-by-size", gain(n)},
        {"time-speed-up-by-size", gain(n) / 1.2},
        {"loss-by-compute", adamw_loss(n, ratio * n * (is_muon ? gain(n) : 1))},
        {"lr-by-size", best_lr(n)},
        {"tokens-to-target", needed},
        {"time-to-target", needed * kSecondsPerToken * (is_muon ? 1.2 : 1)}};
    claims.push_back({kind, trend.readings.at(i).y, truths.at(kind)});
  }
  const std::map<std::string, double> exponents = {
      {"speed-up-by-size", -0.1}, {"time-speed-up-by-size", -0.1}, {"loss-by-compute", -0.08}, {"lr-by-size", -0.3}};
  if (exponents.contains(kind) && !(is_muon && kind == "loss-by-compute")) {
    claims.push_back({kind + " exponent", trend.law.exponent, exponents.at(kind)});
  }
}

std::vector<Claim> claims_of(const World& world, uint64_t seed, size_t draws) {
  const MadeUpStudy study(world, seed);
  const Findings findings = compare_runs(study.all, std::nullopt, Bootstrap(draws, seed + 1000));
  std::vector<Claim> claims;
  for (const ScalingSection& section : study_scaling(study.all, findings)) {
    const double ratio = std::strtod(section.heading.c_str() + std::string_view("Scaling at").size(), nullptr);
    for (const Chart& chart : section.charts) {
      for (const Trend& trend : chart.trends) add_claims(chart, trend, ratio, findings, claims);
    }
  }
  return claims;
}

TEST(KnownLaw, IsRecoveredWithoutNoise) {
  const std::vector<Claim> claims = claims_of({.name = "exact", .noise = 0}, 1, 39);
  // At each of 3 budgets: 6 trends of 3 values, and 5 exponents. For the target: 4 trends.
  ASSERT_EQ(claims.size(), 3 * (6 * 3 + 5) + 4 * 3);
  for (const Claim& claim : claims) {
    ASSERT_TRUE(claim.measure.value) << claim.kind << ": " << claim.measure.refusal;
    EXPECT_NEAR(*claim.measure.value, claim.truth, 1e-4 * std::abs(claim.truth)) << claim.kind;
  }
}

class Coverage : public testing::TestWithParam<World> {};

// The claims of one trial are correlated, so a share is known to about 1%. With 79 draws an interval's ends are the
// second from each side, and that holds 95% on average, as the report's many more do.
TEST_P(Coverage, IsAbout95Percent) {
  constexpr int kTrials = 200;
  struct Count {
    double asked = 0;
    double given = 0;
    double covered = 0;
  };
  std::map<std::string, Count> counts;
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const Claim& claim : claims_of(GetParam(), trial, 79)) {
      Count& count = counts[claim.kind];
      const std::optional<Interval> interval = claim.measure.interval();
      count.asked += 1;
      count.given += interval ? 1 : 0;
      count.covered += interval && interval->low <= claim.truth && claim.truth <= interval->high ? 1 : 0;
    }
  }
  ASSERT_EQ(counts.size(), 10);
  for (const auto& [kind, count] : counts) {
    const double share = count.covered / count.given;
    fmt::print("{:32} given {:5.1f}%, covered {:5.1f}%\n", kind, 100 * count.given / count.asked, 100 * share);
    EXPECT_GT(count.given, 0.7 * count.asked) << kind;
    EXPECT_GT(share, 0.92) << kind;
    EXPECT_LT(share, 0.99) << kind;
  }
}

INSTANTIATE_TEST_SUITE_P(
    KnownLaw, Coverage,
    testing::Values(
        World{"TwoSeeds", 2}, World{"ThreeSeeds", 3},
        World{.name = "TwoSeedsSharedByArmsAndBudgets", .seeds = 2, .everywhere = 0.2, .in_size = 0.2, .in_trunk = 0.4},
        World{.name = "ThreeSeedsAndAQuietArm", .noise = 0.02, .in_trunk = 0.7, .muon_noise = 0.2}),
    [](const auto& test) { return test.param.name; });

// The differences within a seed are 1, 2 and 3, so their mean is 2 ± t(2) / sqrt(3) = 2 ± 2.484, whatever the seeds
// share.
TEST(Bootstrap, GivesStudentsPairedInterval) {
  Bootstrap bootstrap(99'999);
  const SeedResults first{0, {{1, 10}, {2, 50}, {3, 90}}};
  const SeedResults second{0, {{1, 11}, {2, 52}, {3, 93}}};
  const Measure before = bootstrap.mean(first, {first});
  const Measure after = bootstrap.mean(second, {second});
  const Interval interval = derive({&before, &after}, [](const auto& x) { return x[1] - x[0]; }).interval().value();
  EXPECT_NEAR(interval.low, 2 - 2.484, 0.08);
  EXPECT_NEAR(interval.high, 2 + 2.484, 0.08);
}

}  // namespace
}  // namespace lathe

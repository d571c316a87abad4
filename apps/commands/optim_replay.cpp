// lathe optim replay: feeds recorded gradients through the optimizer, and checks or saves the weights that result.
#include <algorithm>
#include <cmath>

#include "apps/commands/commands.h"
#include "apps/commands/destination.h"
#include "apps/ranks.h"
#include "apps/terminal.h"
#include "apps/train/config.h"
#include "apps/train/config_file.h"
#include "apps/train/signals.h"
#include "dist/replay.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// A run's configuration, of which only the optimizer and the machine matter.
RunConfig replay_config(const ReplayCase& recorded, const std::vector<std::string>& overrides) {
  ConfigNode tree = parse_yaml("{out: unused, model: {vocab_size: 256}}", "");
  tree.set("optimizer", recorded.optimizer());
  apply_layer(tree, parse_overrides(overrides, {"optimizer", "device", "seed", "train.threads", "dist"}));
  return read_run_config(tree, DefaultRates::of_rule);
}

std::string describe_check(const ReplayCheck& check) {
  return fmt::format("{:.3g}, at step {} in {}", check.error, check.step, check.param);
}

// Throws if a check failed.
void report(const std::string& path, const std::vector<ReplayCheck>& checks, double tolerance) {
  const auto badness = [](const ReplayCheck& check) { return std::isnan(check.error) ? kInfinity : check.error; };
  const ReplayCheck& worst = *std::ranges::max_element(checks, {}, badness);
  const auto failures = std::ranges::count(checks, false, &ReplayCheck::passed);
  print_line(fmt::format("{} of {} checks passed; against a tolerance of {:g}, the worst error is {}",
                         std::ssize(checks) - failures, checks.size(), tolerance, describe_check(worst)));
  if (failures == 0) return;
  const ReplayCheck& first = *std::ranges::find(checks, false, &ReplayCheck::passed);
  throw std::runtime_error(
      fmt::format("{}: the first error above the tolerance of {:g} is {}", path, tolerance, describe_check(first)));
}

// All ranks get the same weights and checks. Rank 0 saves and reports them.
void replay(const OptimReplayOptions& options, Ranks& ranks) {
  const ReplayCase recorded(options.path);
  const RunConfig config = replay_config(recorded, options.overrides);
  Device& device = ranks.join(config, ".", {{"CASE", options.path}});
  on_first_rank(ranks.world(), [&] {
    if (options.to) {
      check_destination(*options.to, options.path, "the case", "result.safetensors");
    } else if (!recorded.has_expected_values()) {
      reject("{} holds no expected values to check; add --to FILE to save the results", options.path);
    }
  });

  std::vector<NamedTensor> results;
  ReplayOptions settings{.seed = static_cast<uint64_t>(config.seed), .world = &ranks.world(), .dist = config.dist};
  if (options.to && ranks.is_first()) {
    settings.on_param = [&](int64_t step, const NamedTensor& param) {
      results.push_back({fmt::format("param/{}/{}", step, param.name), cloned(param.tensor)});
    };
  }
  const std::vector<ReplayCheck> checks = recorded.run(config.optimizer, device, settings);

  const int size = ranks.world().size();
  print_line(fmt::format("{}: {} steps of {} on {}{}", options.path, recorded.steps(), config.optimizer.main.name,
                         name_of(device.kind()),
                         size > 1 ? fmt::format(", {} ranks at ZeRO stage {}", size, config.dist.zero_stage) : ""));
  on_first_rank(ranks.world(), [&] {
    if (options.to) {
      const Metadata metadata = {{"optimizer", to_yaml(*config.resolved.find("optimizer"))},
                                 {"steps", std::to_string(recorded.steps())}};
      write_destination(*options.to, [&](const fs::path& file) { write_safetensors(file, results, metadata); });
      print_line("wrote " + *options.to);
    }
    if (!checks.empty()) report(options.path, checks, recorded.tolerance());
    require_output_written();
  });
}

}  // namespace

void optim_replay_command(const OptimReplayOptions& options) {
  survive_failed_writes();
  Ranks::run(0, [&](Ranks& ranks) { replay(options, ranks); });
}

}  // namespace lathe

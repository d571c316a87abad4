// lathe optim replay: feeds recorded gradients through the optimizer, and checks or saves the weights that result.
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "apps/commands/command.h"
#include "apps/ranks.h"
#include "apps/terminal.h"
#include "apps/train/config.h"
#include "apps/train/config_file.h"
#include "apps/train/signals.h"
#include "dist/replay.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// A run's configuration, of which only the optimizer and the machine matter.
RunConfig replay_config(const ReplayCase& recorded, const std::vector<std::string>& overrides) {
  const std::vector<std::string> allowed{"optimizer", "device", "seed", "train.threads", "dist"};
  const ConfigNode layer = parse_overrides(overrides);
  for (const auto& [key, value] : flatten_config(layer)) {
    if (is_under(key, allowed)) continue;
    reject("command line: {} has no effect on a replay, which takes {}", key, join_words(allowed, "and"));
  }
  ConfigNode tree = parse_yaml("{out: unused, model: {vocab_size: 256}}", "");
  tree.set("optimizer", recorded.optimizer());
  apply_layer(tree, layer);
  return read_run_config(tree);
}

void check_destination(const fs::path& to, const fs::path& case_path) {
  std::error_code unreachable;
  if (fs::equivalent(to, case_path, unreachable)) reject("--to {} is the case itself; name another file", to.string());
  if (!to.has_filename() || (fs::exists(to, unreachable) && !fs::is_regular_file(to, unreachable))) {
    reject("--to '{}' does not name a file; give a name such as result.safetensors", to.string());
  }
  if (to.has_parent_path() && !fs::is_directory(to.parent_path(), unreachable)) {
    reject("--to {}: there is no folder {}; make it first", to.string(), to.parent_path().string());
  }
}

void write_atomically(const fs::path& to, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  const fs::path temporary = fmt::format("{}.{}.tmp", to.string(), getpid());
  try {
    write_safetensors(temporary, tensors, metadata);
    publish(temporary, to);
  } catch (...) {
    std::error_code never_made;
    fs::remove(temporary, never_made);
    throw;
  }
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

class OptimReplayCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("CASE", case_path_, "A safetensors file of recorded gradients");
    arguments.overrides(overrides_, "As in optimizer.state_dtype=int8 or device=cpu");
    arguments.option("--to", to_, "Write the weights after every step to this file");
  }

  void run() override {
    survive_failed_writes();
    Ranks::run(0, [this](Ranks& ranks) { replay(ranks); });
  }

 private:
  // All ranks get the same weights and checks; rank 0 saves and reports them.
  void replay(Ranks& ranks) const {
    const ReplayCase recorded(case_path_);
    const RunConfig config = replay_config(recorded, overrides_);
    Device& device = ranks.join(config, ".", {{"CASE", case_path_}});
    on_first_rank(ranks.world(), [&] {
      if (to_) {
        check_destination(*to_, case_path_);
      } else if (!recorded.has_expected_values()) {
        reject("{} holds no expected values to check; add --to FILE to save the results", case_path_);
      }
    });

    std::vector<NamedTensor> results;
    ReplayOptions options{.seed = static_cast<uint64_t>(config.seed), .world = &ranks.world(), .dist = config.dist};
    if (to_ && ranks.is_first()) {
      options.on_param = [&](int64_t step, const NamedTensor& param) {
        results.push_back({fmt::format("param/{}/{}", step, param.name), cloned(param.tensor)});
      };
    }
    const std::vector<ReplayCheck> checks = recorded.run(config.optimizer, device, options);

    const int size = ranks.world().size();
    print_line(fmt::format("{}: {} steps of {} on {}{}", case_path_, recorded.steps(), config.optimizer.main.name,
                           name_of(device.kind()),
                           size > 1 ? fmt::format(", {} ranks at ZeRO stage {}", size, config.dist.zero_stage) : ""));
    on_first_rank(ranks.world(), [&] {
      if (to_) {
        write_atomically(
            *to_, results,
            {{"optimizer", to_yaml(*config.resolved.find("optimizer"))}, {"steps", std::to_string(recorded.steps())}});
        print_line("wrote " + *to_);
      }
      if (!checks.empty()) report(case_path_, checks, recorded.tolerance());
      require_output_written();
    });
  }

  std::string case_path_;
  std::vector<std::string> overrides_;
  std::optional<std::string> to_;
};

}  // namespace

std::unique_ptr<Command> make_optim_replay_command() { return std::make_unique<OptimReplayCommand>(); }

}  // namespace lathe

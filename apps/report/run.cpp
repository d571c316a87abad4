#include "apps/report/run.h"

#include <algorithm>
#include <ctime>
#include <set>
#include <sstream>

#include "apps/report/text.h"
#include "apps/train/config.h"
#include "apps/train/config_file.h"
#include "apps/train/log/metrics_line.h"
#include "apps/train/model_size.h"
#include "dist/plan.h"
#include "model/cost.h"
#include "model/transformer.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/io/file.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Counts parameters and state without allocating them. Returns the configuration with all defaults filled in.
ConfigNode plan_sizes(const ConfigNode& stored, Run& run) {
  const RunConfig config = reread_run_config(stored);
  run.has_validation_data = !config.data.val.empty();
  Weights weights;
  const Transformer model(config.model, weights);
  run.parameters = weights.registry().parameter_count();
  run.non_embedding_parameters = non_embedding_parameters(config.model, weights.registry());
  run.flops_per_token = training_flops_per_token(config.model, config.train.seq_len);
  run.state_bytes = plan_shards(weights.registry(), config.optimizer, DistConfig{}, 1).loads().at(0).state_bytes;
  return config.resolved;
}

int64_t whole_number(double value) { return value >= 0 && value < 9e18 ? static_cast<int64_t>(value) : 0; }

void read_config(const fs::path& path, Run& run) {
  run.config_yaml = read_file(path, 16 << 20);
  ConfigNode tree = parse_yaml(run.config_yaml, path.string());
  if (tree.kind != ConfigNode::Kind::mapping) reject("{}: this is not a run's configuration", path.string());
  run.planned_tokens = whole_number(leading_number(flatten_config(tree)["train.tokens"].text).value_or(0));
  try {
    tree = plan_sizes(tree, run);
  } catch (const InputError& error) {  // from a later release, or from a build with a rule of its own
    warn(fmt::format("{}; the report lacks this run's state memory", error.what()));
  }
  for (const auto& [key, node] : flatten_config(tree)) {
    if (node.kind == ConfigNode::Kind::null) continue;
    run.settings[key] = one_line(node.kind == ConfigNode::Kind::scalar ? node.text : to_yaml(node, true));
    if (is_under(key, {"model"})) run.aspects[Aspect::model][key] = run.settings[key];
  }
  run.optimizer = run.setting("optimizer.name");
  run.seed = std::strtoll(run.setting("seed").c_str(), nullptr, 10);
  run.planned_steps = whole_number(run.number("train.steps").value_or(0));
}

// Earlier steps may have had another batch size, so only the remaining steps count at the current one.
int64_t budget_of(const Run& run) {
  if (run.has_logged_its_end()) return run.metrics.tokens;
  if (run.number("train.batch_ramp.from") && run.budget > 0) return run.budget;  // as its last start planned
  const auto steps_left = static_cast<double>(std::max<int64_t>(0, run.planned_steps - run.metrics.step));
  const double tokens_per_step = run.number("train.batch_size").value_or(0) * run.number("train.seq_len").value_or(0);
  return whole_number(static_cast<double>(run.metrics.tokens) + steps_left * tokens_per_step);
}

std::string text_at(const LogLine& object, const char* key) {
  if (!object.contains(key) || object[key].is_structured()) return "unknown";
  return one_line(object[key].is_string() ? object[key].get<std::string>() : object[key].dump());
}

std::optional<int64_t> seconds_since_1970(const std::string& utc) {
  std::tm parts{};
  if (strptime(utc.c_str(), "%Y-%m-%dT%H:%M:%SZ", &parts) == nullptr) return std::nullopt;
  return timegm(&parts);
}

// If another build or machine resumed the run, its aspects list all the values.
void read_starts(const fs::path& path, Run& run) {
  std::map<Aspect, std::map<std::string, std::set<std::string>>> seen;
  int starts = 0;
  bool has_damage = false;
  for_each_line(path, [&](std::string_view line, bool /*has_ended*/) {
    const LogLine start = parse_log_line(line);
    if (!start.contains("lathe_version")) {
      has_damage |= line.find_first_not_of(" \t") != std::string_view::npos;
      return;
    }
    if (text_at(start, "from_step") == "0") {  // a restart discards the earlier starts
      seen.clear();
      starts = 0;
    }
    run.started_at = ++starts == 1 ? seconds_since_1970(text_at(start, "time")) : std::nullopt;
    // Under train.tokens, a change of batch moves the last step.
    const std::optional<double> last_step = leading_number(text_at(start, "planned_steps"));
    if (last_step && run.planned_tokens > 0) run.planned_steps = whole_number(*last_step);
    run.budget = whole_number(number_at(start, "planned_tokens").value_or(0));
    run.optimizer_from_step = whole_number(number_at(start, "optimizer_from_step").value_or(0));
    seen[Aspect::build]["version"].insert(text_at(start, "lathe_version"));
    seen[Aspect::build]["commit"].insert(text_at(start, "commit"));
    seen[Aspect::hardware]["device"].insert(text_at(start, "device_description"));
    seen[Aspect::hardware]["ranks"].insert(text_at(start, "world_size"));
    if (!start.contains("data")) return;
    for (const auto& set : start["data"].items()) {
      seen[Aspect::data][fmt::format("data.{} checksum", one_line(set.key()))].insert(text_at(set.value(), "checksum"));
    }
  });
  if (has_damage) warn(path.string() + ": left out lines that cannot be read as a start");
  for (const auto& [aspect, facts] : seen) {
    for (const auto& [key, values] : facts) run.aspects[aspect][key] = join({values.begin(), values.end()}, " and ");
  }
  if (!seen.contains(Aspect::data)) return;
  for (const char* key : {"data.shuffle", "train.seq_len", "train.eval_tokens"}) {
    run.aspects[Aspect::data][key] = run.setting(key);
  }
  run.aspects[Aspect::data]["train.document_mask"] = run.setting("train.document_mask") == "true" ? "true" : "false";
}

// Empty unless the file holds a status.
std::string read_status(const fs::path& path) {
  std::string word;
  for_each_line(path, [&](std::string_view line, bool /*has_ended*/) {
    if (word.empty()) std::istringstream(std::string(line)) >> word;
  });
  return std::set<std::string>{"running", "finished", "stopped", "diverged", "failed"}.contains(word) ? word : "";
}

}  // namespace

const char* name_of(Aspect aspect) {
  return std::array{"build", "data", "model", "hardware"}.at(static_cast<size_t>(aspect));
}

bool Run::has_logged_its_end() const {
  return planned_tokens > 0 ? metrics.tokens >= planned_tokens : planned_steps > 0 && metrics.step == planned_steps;
}

std::string Run::setting(const std::string& key) const { return settings.contains(key) ? settings.at(key) : ""; }

std::optional<double> Run::number(const std::string& key) const { return leading_number(setting(key)); }

bool Run::differs_from(const Run& other, Aspect aspect) const {
  return aspects.contains(aspect) && other.aspects.contains(aspect) && aspects.at(aspect) != other.aspects.at(aspect);
}

const Run* usual_run(const Runs& runs, Aspect aspect) {
  std::map<Facts, int> counts;
  for (const Run* run : runs) {
    if (run->aspects.contains(aspect)) ++counts[run->aspects.at(aspect)];
  }
  const auto count = [&](const Run* run) {
    return run->aspects.contains(aspect) ? counts[run->aspects.at(aspect)] : 0;
  };
  return counts.empty() ? nullptr : *std::ranges::max_element(runs, {}, count);
}

bool holds_run(const fs::path& folder) {
  std::error_code unreachable;
  const auto has = [&](const char* name) { return fs::is_regular_file(folder / name, unreachable); };
  return has("config.yaml") && (has("metrics.jsonl") || has("starts.jsonl"));
}

// Reads the status before the metrics. Otherwise a run that ends in between would look finished but lack steps.
Run read_run(const fs::path& folder) {
  Run run;
  run.folder = folder;
  run.status = read_status(folder / "status");
  read_config(folder / "config.yaml", run);
  read_starts(folder / "starts.jsonl", run);
  run.metrics = read_metrics(folder / "metrics.jsonl", run.planned_steps, run.optimizer_from_step);
  run.budget = budget_of(run);
  if (run.status.empty()) run.status = run.has_logged_its_end() ? "finished" : "stopped";
  if (run.metrics.damaged_lines > 0) {
    warn(fmt::format("{}: left out {} that cannot be read as the next step", (folder / "metrics.jsonl").string(),
                     counted(run.metrics.damaged_lines, "line")));
  }
  return run;
}

}  // namespace lathe

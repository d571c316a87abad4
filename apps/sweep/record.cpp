#include "apps/sweep/record.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kRecord = "sweep.json";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxRecordBytes = 256 << 20;
constexpr std::array kStates = {"pending", "running", "finished", "diverged", "failed"};
constexpr std::array kRoles = {"tuning", "repeat"};

template <class Enum, size_t N>
Enum enum_from(const Json& name, const std::array<const char*, N>& names) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw std::domain_error(name.dump() + " is not a known word");
  return static_cast<Enum>(found - names.begin());
}

std::string folder_from(const Json& name) {
  std::string path = name.get<std::string>();
  if (!is_path_below(path)) throw std::domain_error(name.dump() + " is not a folder inside the sweep");
  return path;
}

int64_t count_from(const Json& number) {
  if (!number.is_number_unsigned() || number.get<uint64_t>() > INT64_MAX)
    throw std::domain_error("a count is not a whole number");
  return number.get<int64_t>();
}

std::vector<int64_t> counts_from(const Json& list) {
  std::vector<int64_t> counts(list.size());
  std::transform(list.begin(), list.end(), counts.begin(), count_from);
  return counts;
}

std::optional<Target> target_from(const Json& target) {
  return target.is_null() ? std::nullopt : std::optional(Target{target.at("loss"), target.at("margin")});
}

double to_milliseconds(double seconds) { return std::round(seconds * 1e3) / 1e3; }

}  // namespace

// nlohmann finds these by argument-dependent lookup.

void to_json(Json& json, const TrialRecord& trial) {
  Json values = Json::object();
  for (const Setting& setting : trial.values) values[setting.key] = setting.value;
  json = {{"folder", trial.folder},
          {"arm", trial.arm},
          {"seed", trial.seed},
          {"tokens", trial.tokens},
          {"values", values},
          {"role", kRoles.at(static_cast<size_t>(trial.role))},
          {"config_checksum", trial.config_checksum},
          {"state", name_of(trial.state)},
          {"cause", trial.cause},
          {"loss", trial.loss ? Json(*trial.loss) : Json()},
          {"wall_seconds", to_milliseconds(trial.wall_seconds)},
          {"processor_seconds", to_milliseconds(trial.processor_seconds)},
          {"shared_hardware", trial.shared_hardware}};
  if (!trial.size.empty()) json["size"] = trial.size;
}

void from_json(const Json& json, TrialRecord& trial) {
  trial.folder = folder_from(json.at("folder"));
  json.at("arm").get_to(trial.arm);
  trial.seed = count_from(json.at("seed"));
  trial.tokens = count_from(json.at("tokens"));
  for (const auto& [key, value] : json.at("values").get_ref<const Json::object_t&>()) {
    trial.values.push_back({key, value.get<std::string>()});
  }
  trial.role = enum_from<TrialRole>(json.at("role"), kRoles);
  json.at("config_checksum").get_to(trial.config_checksum);
  trial.state = enum_from<TrialState>(json.at("state"), kStates);
  json.at("cause").get_to(trial.cause);
  if (trial.state == TrialState::finished) trial.loss = json.at("loss").get<double>();
  // A loss is fp32, and a larger one would overflow a report's sums.
  if (std::abs(trial.loss.value_or(0)) > FLT_MAX) throw std::domain_error("a loss is out of range");
  json.at("wall_seconds").get_to(trial.wall_seconds);
  json.at("processor_seconds").get_to(trial.processor_seconds);
  json.at("shared_hardware").get_to(trial.shared_hardware);
  trial.size = json.value("size", "");
}

void to_json(Json& json, const Winner& winner) {
  json = {{"tokens", winner.tokens}, {"folder", winner.folder}, {"edges", winner.edges}};
  if (!winner.size.empty()) json["size"] = winner.size;
}

void from_json(const Json& json, Winner& winner) {
  winner = {count_from(json.at("tokens")), folder_from(json.at("folder")), json.at("edges"), json.value("size", "")};
}

void to_json(Json& json, const ArmRecord& arm) { json = {{"name", arm.name}, {"winners", arm.winners}}; }

void from_json(const Json& json, ArmRecord& arm) { arm = {json.at("name"), json.at("winners")}; }

std::string describe(const std::vector<Setting>& values) {
  std::string text;
  for (const auto& [key, value] : values) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", key.substr(key.find('.') + 1), value);
  }
  return text;
}

const char* name_of(TrialState state) { return kStates.at(static_cast<size_t>(state)); }

bool holds_sweep(const fs::path& out) {
  std::error_code unreachable;
  return fs::exists(out / kRecord, unreachable);
}

SweepRecord read_sweep_record(const fs::path& out) {
  const fs::path path = out / kRecord;
  const std::string text = read_file(path, kMaxRecordBytes);
  try {
    const Json json = Json::parse(text);
    if (const int64_t version = count_from(json.at("lathe_sweep")); version > kVersion) {
      reject("{} has format {}, and this lathe reads up to {}; use a newer lathe", path.string(), version, kVersion);
    }
    return {.arms = json.at("arms"),
            .budgets = counts_from(json.at("budgets")),
            .seeds = counts_from(json.at("seeds")),
            .trials = json.at("trials"),
            .is_complete = json.at("complete"),
            .retired = json.at("retired"),
            .carries_keys = json.value("carries_keys", false),
            .target = target_from(json.value("target", Json())),
            .sizes = json.value("sizes", std::vector<std::string>())};
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    reject("{} is damaged: {}. Remove it and run the sweep again, which takes over the finished trials", path.string(),
           error.what());
  }
}

void write_sweep_record(const fs::path& out, const SweepRecord& record) {
  Json json = {{"lathe_sweep", kVersion},   {"complete", record.is_complete}, {"carries_keys", record.carries_keys},
               {"budgets", record.budgets}, {"seeds", record.seeds},          {"arms", record.arms},
               {"trials", record.trials},   {"retired", record.retired}};
  if (record.target) json["target"] = {{"loss", record.target->loss}, {"margin", record.target->margin}};
  if (!record.sizes.empty()) json["sizes"] = record.sizes;
  write_file_atomically(out / kRecord, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace lathe

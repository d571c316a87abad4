#include "apps/sweep/record.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/file.h"
#include "runtime/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kRecord = "sweep.json";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxRecordBytes = 256 << 20;
constexpr std::array kStates = {"pending", "running", "finished", "diverged", "failed"};
constexpr std::array kRoles = {"tuning", "repeat"};

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Enum, size_t N>
Enum enum_from(const Json& name, const std::array<const char*, N>& names) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw Damage(name.dump() + " is not a known word");
  return static_cast<Enum>(found - names.begin());
}

std::string folder_from(const Json& name) {
  const fs::path path = name.get<std::string>();
  if (path.empty() || path.is_absolute() || std::ranges::find(path, "..") != path.end()) {
    throw Damage(name.dump() + " is not a folder inside the sweep");
  }
  return path.string();
}

const Json::array_t& list_at(const Json& object, const char* key) {
  return object.at(key).get_ref<const Json::array_t&>();
}

double to_milliseconds(double seconds) { return std::round(seconds * 1e3) / 1e3; }

Json json_of(const std::vector<TrialRecord>& trials) {
  Json list = Json::array();
  for (const TrialRecord& trial : trials) {
    Json values = Json::object();
    for (const Setting& setting : trial.values) values[setting.key] = setting.value;
    list.push_back({{"folder", trial.folder},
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
                    {"shared_hardware", trial.shared_hardware}});
  }
  return list;
}

Json json_of(const ArmRecord& arm) {
  Json winners = Json::array();
  for (const Winner& winner : arm.winners) {
    winners.push_back({{"tokens", winner.tokens}, {"folder", winner.folder}, {"edges", winner.edges}});
  }
  return {{"name", arm.name}, {"winners", winners}};
}

TrialRecord trial_from(const Json& json) {
  TrialRecord trial;
  trial.folder = folder_from(json.at("folder"));
  json.at("arm").get_to(trial.arm);
  json.at("seed").get_to(trial.seed);
  json.at("tokens").get_to(trial.tokens);
  for (const auto& [key, value] : json.at("values").get_ref<const Json::object_t&>()) {
    trial.values.push_back({key, value.get<std::string>()});
  }
  trial.role = enum_from<TrialRole>(json.at("role"), kRoles);
  json.at("config_checksum").get_to(trial.config_checksum);
  trial.state = enum_from<TrialState>(json.at("state"), kStates);
  json.at("cause").get_to(trial.cause);
  if (trial.state == TrialState::finished) trial.loss = json.at("loss").get<double>();
  json.at("wall_seconds").get_to(trial.wall_seconds);
  json.at("processor_seconds").get_to(trial.processor_seconds);
  json.at("shared_hardware").get_to(trial.shared_hardware);
  return trial;
}

ArmRecord arm_from(const Json& json) {
  ArmRecord arm{json.at("name").get<std::string>(), {}};
  for (const Json& winner : list_at(json, "winners")) {
    arm.winners.push_back({winner.at("tokens").get<int64_t>(), folder_from(winner.at("folder")),
                           winner.at("edges").get<std::vector<std::string>>()});
  }
  return arm;
}

SweepRecord record_from(const Json& json) {
  SweepRecord record;
  for (const Json& arm : list_at(json, "arms")) record.arms.push_back(arm_from(arm));
  json.at("budgets").get_to(record.budgets);
  json.at("seeds").get_to(record.seeds);
  json.at("complete").get_to(record.is_complete);
  for (const Json& trial : list_at(json, "trials")) record.trials.push_back(trial_from(trial));
  for (const Json& trial : list_at(json, "retired")) record.retired.push_back(trial_from(trial));
  return record;
}

}  // namespace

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
  std::string damage;
  try {
    const Json json = Json::parse(text);
    if (const auto version = json.at("lathe_sweep").get<int64_t>(); version > kVersion) {
      reject("{} has format {}, and this lathe reads up to {}; use a newer lathe", path.string(), version, kVersion);
    }
    return record_from(json);
  } catch (const Json::exception& error) {
    damage = error.what();
  } catch (const Damage& error) {
    damage = error.what();
  }
  reject("{} is damaged: {}. Remove it and run the sweep again, which takes over the finished trials", path.string(),
         damage);
}

void write_sweep_record(const fs::path& out, const SweepRecord& record) {
  Json arms = Json::array();
  for (const ArmRecord& arm : record.arms) arms.push_back(json_of(arm));
  const Json json = {{"lathe_sweep", kVersion},
                     {"complete", record.is_complete},
                     {"budgets", record.budgets},
                     {"seeds", record.seeds},
                     {"arms", arms},
                     {"trials", json_of(record.trials)},
                     {"retired", json_of(record.retired)}};
  write_file_atomically(out / kRecord, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace lathe

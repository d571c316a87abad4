#include "apps/sweep/record.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"
#include "runtime/io/json_limits.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kRecord = "sweep.json";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxRecordBytes = 256 << 20;
constexpr JsonLimits kLimits{.keys_of_object = 4096};
constexpr size_t kMaxArms = 4096;  // as many as a mapping of YAML may have keys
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
  std::string path = name.get<std::string>();
  if (!is_path_below(path)) throw Damage(name.dump() + " is not a folder inside the sweep");
  return path;
}

int64_t count_from(const Json& number) {
  if (!number.is_number_unsigned() || number.get<uint64_t>() > INT64_MAX) throw Damage("a count is not a whole number");
  return number.get<int64_t>();
}

// Losses are fp32, so anything larger is damage, and would overflow in a report's sums.
double amount_from(const Json& number) {
  const auto amount = number.get<double>();
  if (std::abs(amount) > FLT_MAX) throw Damage(number.dump() + " is out of range");
  return amount;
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
  trial.seed = count_from(json.at("seed"));
  trial.tokens = count_from(json.at("tokens"));
  for (const auto& [key, value] : json.at("values").get_ref<const Json::object_t&>()) {
    trial.values.push_back({key, value.get<std::string>()});
  }
  trial.role = enum_from<TrialRole>(json.at("role"), kRoles);
  json.at("config_checksum").get_to(trial.config_checksum);
  trial.state = enum_from<TrialState>(json.at("state"), kStates);
  json.at("cause").get_to(trial.cause);
  if (trial.state == TrialState::finished) trial.loss = amount_from(json.at("loss"));
  trial.wall_seconds = amount_from(json.at("wall_seconds"));
  trial.processor_seconds = amount_from(json.at("processor_seconds"));
  json.at("shared_hardware").get_to(trial.shared_hardware);
  return trial;
}

ArmRecord arm_from(const Json& json) {
  ArmRecord arm{json.at("name").get<std::string>(), {}};
  for (const Json& winner : list_at(json, "winners")) {
    arm.winners.push_back({count_from(winner.at("tokens")), folder_from(winner.at("folder")),
                           winner.at("edges").get<std::vector<std::string>>()});
  }
  return arm;
}

SweepRecord record_from(const Json& json) {
  SweepRecord record;
  if (list_at(json, "arms").size() > kMaxArms) throw Damage(fmt::format("it has more than {} arms", kMaxArms));
  for (const Json& arm : list_at(json, "arms")) {
    const std::string& name = record.arms.emplace_back(arm_from(arm)).name;
    if (std::ranges::count(record.arms, name, &ArmRecord::name) > 1) throw Damage("it has two arms named " + name);
  }
  for (const Json& budget : list_at(json, "budgets")) record.budgets.push_back(count_from(budget));
  for (const Json& seed : list_at(json, "seeds")) record.seeds.push_back(count_from(seed));
  json.at("complete").get_to(record.is_complete);
  record.carries_keys = json.value("carries_keys", false);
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
    if (const std::string excess = json_excess(text, kLimits); !excess.empty()) throw Damage("it is " + excess);
    const Json json = Json::parse(text);
    if (const int64_t version = count_from(json.at("lathe_sweep")); version > kVersion) {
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
                     {"carries_keys", record.carries_keys},
                     {"budgets", record.budgets},
                     {"seeds", record.seeds},
                     {"arms", arms},
                     {"trials", json_of(record.trials)},
                     {"retired", json_of(record.retired)}};
  write_file_atomically(out / kRecord, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace lathe

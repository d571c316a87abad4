// sweep.json lists a sweep's trials, each of which is an ordinary run folder. The sweep replaces the file atomically,
// so a report may read it at any time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

// A killed sweep leaves its trials in the state `running`.
enum class TrialState : uint8_t { pending, running, finished, diverged, failed };

// Tuning trials all use the first seed. A repeat is a winner under another seed.
enum class TrialRole : uint8_t { tuning, repeat };

// A searched key, as in `lathe train CONFIG key=value`.
struct Setting {
  std::string key;    // dotted, from the top of the configuration: "optimizer.lr"
  std::string value;  // YAML on one line

  bool operator==(const Setting&) const = default;
};

struct TrialRecord {
  std::string folder;  // relative to the sweep's `out`, and inside it; absent until the trial has started
  std::string arm;
  int64_t seed = 0;
  int64_t tokens = 0;           // the budget
  std::vector<Setting> values;  // one for each key that the arm searches, in the arm's order
  TrialRole role = TrialRole::tuning;
  std::string config_checksum;  // of the settings that decide its result

  TrialState state = TrialState::pending;
  std::string cause;           // one line, if it diverged or failed
  std::optional<double> loss;  // once finished: the last validation loss, by which trials are ranked

  // Times of the whole process, summed over its starts. A launcher hides the processor time of ranks on other hosts.
  double wall_seconds = 0;
  double processor_seconds = 0;
  bool shared_hardware = false;  // it ran beside other trials or waited for a processor, so its times mislead

  std::string size{};  // its name in sweep.sizes; empty in a sweep without sizes

  bool has_ended() const { return state != TrialState::pending && state != TrialState::running; }
};

// The best trial of one arm at one size and budget.
struct Winner {
  int64_t tokens = 0;
  std::string folder;              // of the tuning trial
  std::vector<std::string> edges;  // keys whose best value is at an end of the range tried
  std::string size{};
};

struct ArmRecord {
  std::string name;
  std::vector<Winner> winners;  // none for a budget whose search is under way, or in which no trial finished
};

// n runs pass if (loss - their mean) sqrt(n) >= margin: a one-sided z-test, for seed noise of a known size.
struct Target {
  double loss = 0;
  double margin = 0;
};

struct SweepRecord {
  std::vector<ArmRecord> arms;      // in the sweep file's order
  std::vector<int64_t> budgets;     // tokens, ascending; an arm may run at only some of them
  std::vector<int64_t> seeds;       // the first is for tuning
  std::vector<TrialRecord> trials;  // by arm and budget; a search adds to them as it goes
  bool is_complete = false;

  // Trials that an earlier version of the sweep file asked for. Reports leave them out.
  std::vector<TrialRecord> retired;
  bool carries_keys = true;  // false if it began in release 0.1.0: see drop_carried_keys
  std::optional<Target> target{};
  std::vector<std::string> sizes{};  // in the sweep file's order; each may have other budgets
};

// The values without their keys' first part, for people: "lr=0.02 fallback.lr=0.003".
std::string describe(const std::vector<Setting>& values);

// "pending", "running", "finished", "diverged" or "failed".
const char* name_of(TrialState state);

bool holds_sweep(const std::filesystem::path& out);

// Throws InputError if the record is missing, damaged or from a later version of lathe.
SweepRecord read_sweep_record(const std::filesystem::path& out);
void write_sweep_record(const std::filesystem::path& out, const SweepRecord& record);

}  // namespace lathe

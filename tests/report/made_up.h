// Run folders and sweeps with chosen results, written without training.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/record.h"

namespace lathe {

struct MadeUpRun {
  std::string optimizer = "adamw";
  double loss = 3;  // of the last validation; earlier ones are higher by 1 / (the fraction done) - 1
  double lr = 0.01;
  int64_t seed = 1;
  int64_t steps = 40;  // of 1000 tokens and an update of 2 ms each
  std::optional<int64_t> steps_done{};
  std::string status = "finished";
  bool validates = true;  // 10 times
  int64_t dim = 16;
  std::string commit = "abc1234";
  std::string data_checksum = "1111";
  std::string started{};  // absent from starts.jsonl if empty
  std::string size{};
  double step_ms = 10;
};

void write_run(const std::filesystem::path& folder, const MadeUpRun& run);

class MadeUpSweep {
 public:
  explicit MadeUpSweep(std::filesystem::path out) : out_(std::move(out)) { record.is_complete = true; }

  // A seed other than 1 makes it a repeat.
  TrialRecord& add(const std::string& arm, const MadeUpRun& run);
  Winner& add_winner(const std::string& arm, const MadeUpRun& run);
  void save() const { write_sweep_record(out_, record); }

  SweepRecord record;

 private:
  ArmRecord& arm_named(const std::string& name);

  std::filesystem::path out_;
};

// The 130M models of "Fantastic Pretraining Optimizers and Where to Find Them" (arXiv:2509.02046): the best final
// losses at 1, 2, 4 and 8 times the Chinchilla budget, and the speed-ups over AdamW that follow at 1 and 8 times.
struct PublishedResult {
  const char* name;
  std::array<double, 4> losses;
  double first_speed_up;
  double last_speed_up;
};
inline constexpr std::array<PublishedResult, 11> kPublished = {{
    {"adamw", {3.529, 3.408, 3.322, 3.261}, 1, 1},
    {"nadamw", {3.531, 3.393, 3.317, 3.249}, 0.99, 1.18},
    {"cautious", {3.532, 3.401, 3.327, 3.250}, 0.98, 1.16},
    {"mars", {3.536, 3.395, 3.321, 3.247}, 0.97, 1.22},
    {"adam_mini", {3.542, 3.415, 3.328, 3.264}, 0.94, 0.96},
    {"sophia", {3.544, 3.414, 3.328, 3.259}, 0.93, 1.02},
    {"lion", {3.549, 3.409, 3.329, 3.251}, 0.91, 1.15},
    {"kron", {3.491, 3.388, 3.303, 3.239}, 1.22, 1.38},
    {"soap", {3.482, 3.374, 3.294, 3.237}, 1.27, 1.41},
    {"scion", {3.474, 3.378, 3.302, 3.245}, 1.33, 1.24},
    {"muon", {3.463, 3.369, 3.295, 3.237}, 1.42, 1.41},
}};

// Those losses as a sweep with an arm for each row, at 40, 80, 160 and 320 steps.
void write_published_sweep(const std::filesystem::path& out);

}  // namespace lathe

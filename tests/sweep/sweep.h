#pragma once

#include "apps/sweep/record.h"
#include "tests/apps/workspace.h"

namespace lathe {

// s.yaml extends tiny.yaml, whose steps have 64 tokens, and sweeps into out/.
class Sweep : public Workspace {
 protected:
  void write(const std::string& section) const {
    dir.write("s.yaml", "extends: tiny.yaml\nout: out\nsweep: {" + section + "}\n");
  }
  // launch.sh runs `script` with the trial's command as its arguments.
  void write_launcher(const std::string& script) const {
    std::filesystem::permissions(dir.write("launch.sh", "#!/bin/sh\n" + script + "\n"),
                                 std::filesystem::perms::owner_all);
  }
  Outcome sweep(const Words& arguments = {}) const { return lathe(Words{"sweep", "s.yaml"} + arguments); }
  SweepRecord record() const { return read_sweep_record(dir / "out"); }
  std::string folder(size_t trial) const { return "out/" + record().trials.at(trial).folder; }
  int starts(size_t trial) const { return count_lines(folder(trial) + "/starts.jsonl"); }
  Words states() const {
    Words names;
    for (const TrialRecord& trial : record().trials) names.emplace_back(name_of(trial.state));
    return names;
  }
};

}  // namespace lathe

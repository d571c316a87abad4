// Decides from the results so far which trials a sweep needs next.
#pragma once

#include <cfloat>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "apps/sweep/config.h"
#include "apps/sweep/trial.h"

namespace lathe {

// Where a trial stands in its search. The repeats of a winner have won too.
enum class Standing : uint8_t { undecided, won, lost };

struct SweepPlan {
  std::vector<Trial*> trials;                  // those of the record, in its order; they live as long as the Planner
  std::map<const Trial*, Standing> standings;  // of each of them
  std::map<std::pair<const Arm*, int64_t>, std::optional<Point>> settled;  // the best point of each search that is done
  SweepRecord record;

  // Whether a trial that has not ended is in the plan, or may yet enter it.
  bool may_need(const Trial& trial) const;
  // Whether a coordinate descent is not done, and so may ask for more trials than a forecast has.
  bool may_grow(const SweepConfig& config) const;
};

class Planner {
 public:
  // Opens each arm's data. With `needs_data` false, data that cannot be opened is only a warning.
  Planner(const SweepConfig& config, bool needs_data);

  // Reads the record in `out`, if there is one. Call it before the first plan.
  void take_over_record(bool retry_failed);

  SweepPlan plan() { return replay(std::nullopt); }
  // The whole plan, assuming that no further trial beats its arm's best.
  SweepPlan forecast() { return replay(DBL_MAX); }

  // Whether or not a plan has asked for it.
  Trial& trial_at(const Arm& arm, const Point& point, int64_t tokens, int64_t seed);

 private:
  SweepPlan replay(std::optional<double> assumed_loss);
  std::optional<Point> start_of(const Arm& arm, size_t budget, const SweepPlan& plan);
  void replay_search_from(const Point& start, const Arm& arm, int64_t tokens, std::optional<double> assumed_loss,
                          SweepPlan& plan);
  bool is_valid(const Arm& arm, const Point& point, int64_t tokens);
  const std::string& data_checksums(const Arm& arm, const Point& point, int64_t tokens);
  void require_distinct_sizes();

  const SweepConfig& config_;
  bool needs_data_;
  std::map<std::tuple<const Arm*, Point, int64_t, int64_t>, Trial> trials_;  // by arm, point, tokens and seed
  std::map<std::tuple<const Arm*, Point, int64_t>, bool> is_valid_;
  std::vector<TrialRecord> earlier_;              // what the record held when this sweep started
  std::map<std::string, size_t> earlier_places_;  // in that list, by checksum
  std::map<std::string, std::string> data_;       // checksums, by `data` section
};

}  // namespace lathe

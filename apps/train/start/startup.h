// What `lathe train` does before the first step. It checks all that it can, and only then writes to the run folder.
// Every rank runs all of it. What may fail on some ranks only runs inside agree(), so that all ranks stop together.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/ranks.h"
#include "apps/train/log/progress.h"
#include "apps/train/log/trace.h"
#include "apps/train/options.h"
#include "apps/train/session.h"
#include "apps/train/start/starting_point.h"
#include "apps/train/stop_file.h"
#include "data/loader.h"

namespace lathe {

class Startup {
 public:
  // Reads the configuration, joins the other ranks, opens the data and finds the checkpoint to continue from.
  Startup(const TrainOptions& given, Ranks& launched);

  // If the run needs no more work, says so and returns true.
  bool report_if_done();
  // Checks that the model fits, describes the run, and allocates and fills the session.
  void load_model();
  // Records this start in the run folder. With --restart, it deletes the old run first.
  void begin();

  // The batch that starts at this position in the data, and the rows that this rank trains on. Call it after
  // load_model().
  BatchShare share_at(int64_t position) const;

  const TrainOptions& options;
  Ranks& ranks;
  Stopwatch since_launch;
  RunConfig config;
  RunFolder folder;
  std::optional<StepTrace> trace;
  RunData data;
  std::optional<StartingPoint> from;
  bool owes_validation = false;  // a signal cut the validation of the checkpoint's step short
  std::optional<Session> session;
  Batch probe;  // one micro-batch of the training data

 private:
  void open_data();
  void find_starting_point();

  Device* device_ = nullptr;
  Precision precision_;
  bool restarts_ = false;
  std::optional<StopFileWatch> stop_file_;
};

}  // namespace lathe

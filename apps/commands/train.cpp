// lathe train: starts or continues a run.
#include "apps/commands/commands.h"
#include "apps/train/run.h"
#include "apps/train/signals.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/fast_paths/choices.h"
#include "runtime/cuda/fast_paths/fast_paths.h"

namespace lathe {
namespace {

// A GPU picks its kernels by timing them, and the run folder records the picks. Timings vary between runs, so
// reproducible mode does not time.
void keep_kernel_choices(const Startup& start) {
  cuda::ChoiceSettings settings{.run = start.folder.kernel_choices_path(), .may_time = !start.config.dist.reproducible};
  if (const auto& parent = start.from->parent())
    settings.parent = RunFolder(run_folder_of(*parent)).kernel_choices_path();
  cuda::set_choice_settings(settings);
}

}  // namespace

void train_command(const TrainOptions& options) {
  if (options.trace_steps && !options.trace) reject("--trace-steps needs --trace FILE");
  survive_failed_writes();
  catch_stop_request();
  Ranks::run(static_cast<int>(options.gpus), [&](Ranks& ranks) {
    Startup start(options, ranks);
    if (start.report_if_done()) return;
    start.load_model();
    start.begin();
    keep_kernel_choices(start);
    run_training(start);
    if (const auto paths = cuda::fast_paths_taken(); !paths.empty()) {
      print_line("fast paths taken: " + join_words(paths, "and"));
    }
  });
}

}  // namespace lathe

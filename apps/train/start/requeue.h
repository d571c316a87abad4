// Slurm and torchrun start a command line again by themselves. Its --restart was meant for the first start alone.
#pragma once

#include <string>

#include "apps/train/run_folder.h"

namespace lathe {

// Empty outside a job.
Job this_job();

// Collective. Whether an earlier attempt of this job began the run that is in the folder.
bool is_requeued_onto(const RunFolder& folder, Communicator& world);

}  // namespace lathe

// Slurm and torchrun may run a command line again by themselves. Its --restart then must not delete the run.
#pragma once

#include "apps/train/run_folder.h"

namespace lathe {

// Empty outside a job.
Job this_job();

// Collective. Whether an earlier attempt of this job began the run that is in the folder.
bool is_requeued_onto(const RunFolder& folder, Communicator& world);

}  // namespace lathe

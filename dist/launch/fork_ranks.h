#pragma once

#include "dist/launch/launcher.h"

namespace lathe {

// A launcher for one host. Forks `count` ranks and returns in each of them. The calling process stays behind: it
// passes signals on, kills all ranks once one has failed, and exits with that one's status, or with 0.
// Call it before any thread is started or a GPU is touched.
RankIdentity fork_ranks(int count);

}  // namespace lathe

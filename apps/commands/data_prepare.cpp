// lathe data prepare: turns text into token shards.
#include "apps/commands/commands.h"
#include "apps/commands/data_display.h"
#include "runtime/base/require.h"
#include "runtime/host/parallel.h"

namespace lathe {

void data_prepare_command(const DataPrepareOptions& options) {
  if (options.out.empty()) reject("--out is required; name the folder for the shards, as in --out datasets/mine");
  if (options.threads) set_thread_count(static_cast<int>(*options.threads));
  const DataManifest manifest = prepare_data(options, ProgressBar().callback());
  print_with_usage(manifest);
}

}  // namespace lathe

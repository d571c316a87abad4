// lathe data fetch: downloads a public data set.
#include "apps/commands/commands.h"
#include "apps/commands/data_display.h"

namespace lathe {

void data_fetch_command(const DataFetchOptions& options) {
  const FetchOptions fetch{options.name, options.out.value_or("datasets/" + options.name), options.shards,
                           options.retry};
  const DataManifest manifest = fetch_public_set(fetch, ProgressBar().callback());
  print_with_usage(manifest);
}

}  // namespace lathe

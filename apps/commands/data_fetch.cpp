// lathe data fetch: downloads a public data set.
#include "apps/commands/command.h"
#include "apps/commands/data_display.h"
#include "data/fetch/public_sets.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

class FetchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("NAME", name_, join_words(public_set_names(), "or"));
    arguments.option("--out", out_, "The folder (default: datasets/NAME)");
    arguments.option("--shards", shards_, kPositive,
                     "Only the first N training shards, of 100M tokens and 200 MB each");
    arguments.option("--retries", retry_.retries, between(0, 1000),
                     "How often in a row to try a failed download again");
  }

  void run() override {
    const FetchOptions options{name_, out_.value_or("datasets/" + name_), shards_, retry_};
    const DataManifest manifest = fetch_public_set(options, ProgressBar().callback());
    print_with_use(manifest);
  }

 private:
  std::string name_;
  std::optional<std::string> out_;
  std::optional<int64_t> shards_;
  RetryPolicy retry_;
};

}  // namespace

std::unique_ptr<Command> make_data_fetch_command() { return std::make_unique<FetchCommand>(); }

}  // namespace lathe

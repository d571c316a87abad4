// lathe data prepare: text to token shards.
#include "data/prepare/prepare.h"

#include "apps/commands/command.h"
#include "apps/commands/data_display.h"
#include "runtime/base/require.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

TextFormat parse_format(const std::string& name) {
  ConfigNode given;
  given.set("--format", ConfigNode::scalar(name));
  TextFormat format = TextFormat::automatic;
  Section(given).read_enum("--format", format, {"auto", "text", "jsonl", "raw"});
  return format;
}

class PrepareCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positionals("INPUT", options_.inputs,
                          "Files, folders and globs of text or JSON Lines, also gzip or zstd; - is standard input");
    arguments.option("--out", out_, "The folder to make (required)");
    arguments.option("--tokenizer", tokenizer_,
                     "bytes (the default), bpe:N to train one with N ids, or the path of a tokenizer.json");
    arguments.option("--val-fraction", options_.val_fraction, {0, 1, true, false},
                     "The share of the tokens to hold out, from across the input");
    arguments.option("--field", options_.text.field, "The field of JSON Lines that holds the text (default: text)");
    arguments.option("--format", format_, "auto (the default), text, jsonl, or raw for bytes taken as they are");
    arguments.option("--shard-tokens", options_.shard_tokens, between(1, INT32_MAX), "Tokens in a full shard");
    arguments.option("--threads", threads_, between(1, 1024), "By default, all cores");
    arguments.flag("--force", options_.replace, "Replace the data set in --out");
  }

  void run() override {
    if (!out_) reject("--out is required; name the folder for the shards, as in --out datasets/mine");
    options_.out = *out_;
    options_.tokenizer = tokenizer_.value_or(kByteTokenizer);
    options_.text.format = parse_format(format_.value_or("auto"));
    if (threads_) set_thread_count(static_cast<int>(*threads_));
    const DataManifest manifest = prepare_data(options_, ProgressBar().callback());
    print_with_use(manifest);
  }

 private:
  PrepareOptions options_;
  std::optional<std::string> out_;
  std::optional<std::string> tokenizer_;
  std::optional<std::string> format_;
  std::optional<int64_t> threads_;
};

}  // namespace

std::unique_ptr<Command> make_data_prepare_command() { return std::make_unique<PrepareCommand>(); }

}  // namespace lathe

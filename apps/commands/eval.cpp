// lathe eval: the validation loss of a saved model, computed as training computes it.
#include <algorithm>
#include <cmath>

#include "apps/commands/command.h"
#include "apps/saved_model.h"
#include "apps/terminal.h"
#include "apps/train/log/metrics.h"
#include "apps/train/start/tokenizer_match.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

class EvalCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    declare_saved_model(arguments, run_path_, step_);
    arguments.overrides(overrides_, "As in data.val=other.txt, train.eval_tokens=1e7 or device=cpu");
    arguments.flag("--json", json_, "Print one JSON object");
  }

  void run() override {
    const SavedRun run(run_path_, overrides_,
                       {"data.val", "train.eval_tokens", "train.micro_batch_size", "train.seq_len", "model.max_seq_len",
                        "data.tokenizer", "data.headerless"},
                       step_);
    const RunConfig& config = run.config();
    if (config.data.val.empty()) reject("{} has no validation set; name one, as in data.val=held_out.txt", run_path_);
    const std::vector<ValidationSet> sets =
        open_validation_sets(config.data, {config.model.vocab_size, config.train.seq_len}, config.train.eval_tokens);
    if (std::ranges::any_of(overrides_, [](const std::string& word) { return word.starts_with("data"); })) {
      require_own_tokenizer(run.folder(), config, config.data.val);
    }
    const ValidationLosses losses =
        validate(run.model(), sets, config.train.micro_batch_size).value_or(ValidationLosses{});

    int64_t tokens = 0;
    for (const ValidationSet& set : sets) tokens += std::ssize(set.samples.inputs);
    if (json_) {
      print_line(fmt::format(R"({{"step":{},"val_tokens":{}{}}})", run.step(), tokens, json_fields(losses)));
    } else {
      print_line(fmt::format("{}, on {} tokens", run.folder().string(), tokens));
      for (const auto& [name, loss] : losses) {
        const std::string gloss =
            is_bits_per_byte(name) ? "bits per byte" : fmt::format("perplexity {:.2f}", std::exp(loss));
        print_line(fmt::format("{} {:.6f}  {}", name, loss, gloss));
      }
    }
    require_output_written();
  }

 private:
  std::string run_path_;
  std::optional<int64_t> step_;
  std::vector<std::string> overrides_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace lathe

// lathe eval: the validation loss of a saved model, computed as training computes it.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/commands/commands.h"
#include "apps/saved_model.h"
#include "apps/terminal.h"
#include "apps/train/document_mask.h"
#include "apps/train/start/tokenizer_match.h"
#include "apps/train/validation.h"
#include "runtime/base/require.h"

namespace lathe {

void eval_command(const EvalOptions& options) {
  if (options.choices) return eval_choices(options);
  if (options.to) reject("--to writes the scores of --choices; add that, or leave it out");
  SavedModel saved(options.run, options.step, options.overrides,
                   {"data.val", "train.eval_tokens", "train.micro_batch_size", "train.seq_len", "model.max_seq_len",
                    "train.document_mask", "train.end_of_text", "data.tokenizer", "data.headerless", "device",
                    "train.precision", "train.threads"});
  const RunConfig& config = saved.config();
  if (config.data.val.empty()) reject("{} has no validation set; name one, as in data.val=held_out.txt", options.run);
  const std::vector<ValidationSet> sets =
      open_validation_sets(config.data, {config.model.vocab_size, config.train.seq_len}, config.train.eval_tokens);
  if (std::ranges::any_of(options.overrides, [](const std::string& word) { return word.starts_with("data"); })) {
    require_own_tokenizer(saved.checkpoint(), config, config.data.val);
  }
  const std::optional<int32_t> end_of_text = find_end_of_text(config, sets.front().info);
  Session& session = saved.load();
  session.model.set_document_mask(end_of_text);
  const ValidationLosses losses = validate(session, sets).value();

  int64_t tokens = 0;
  for (const ValidationSet& set : sets) tokens += std::ssize(set.samples.inputs);
  if (options.json) {
    nlohmann::ordered_json result = {{"step", saved.step()}, {"val_tokens", tokens}};
    for (const auto& [name, loss] : losses) result[name] = loss;
    print_line(result.dump());
  } else {
    print_line(fmt::format("{}, on {} tokens", saved.folder().string(), tokens));
    for (const auto& [name, loss] : losses) {
      const std::string note =
          is_bits_per_byte(name) ? "bits per byte" : fmt::format("perplexity {:.2f}", std::exp(loss));
      print_line(fmt::format("{} {:.6f}  {}", name, loss, note));
    }
  }
  require_output_written();
}

}  // namespace lathe

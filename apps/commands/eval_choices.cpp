// lathe eval --choices: a saved model's accuracy on a multiple-choice benchmark.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/commands/commands.h"
#include "apps/commands/data_display.h"
#include "apps/commands/destination.h"
#include "apps/saved_model.h"
#include "apps/train/choices.h"
#include "apps/train/document_mask.h"
#include "apps/train/signals.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

using Json = nlohmann::ordered_json;

// Only earlier scores are replaced, so a slip cannot cost a file of the model's or of the benchmark's.
void require_replaceable(const std::string& path) {
  for_each_line(path, [&](std::string_view line, bool /*has_ended*/) {
    const Json scores = Json::parse(line, nullptr, false);
    const auto is_score = [](const Json& value) { return value.is_null() || (value.is_number_float() && value <= 0); };
    if (scores.is_array() && std::all_of(scores.begin(), scores.end(), is_score)) return;
    reject("--to {} exists, and holds something other than scores; name another file, or delete it", path);
  });
}

void write_scores(const std::string& path, const ChoiceSet& set, const std::vector<double>& scores) {
  std::string text;
  for (const ChoiceSet::Example& example : set.examples) {
    const auto first = scores.begin() + example.first;
    text += Json(std::vector(first, first + example.count)).dump() + "\n";
  }
  survive_failed_writes();
  write_destination(path, [&](const std::filesystem::path& temporary) {
    OutputFile file(temporary);
    file.write(text.data(), std::ssize(text));
    file.finish();
  });
}

std::vector<double> score_with_progress(Session& session, const ChoiceSet& set, bool is_json) {
  // Away from a terminal, progress is plain lines, which would spoil the JSON.
  if (is_json && terminal_columns() == 0) return score_choices(session, set, [](int64_t) { return false; }).value();
  ProgressBar bar([](int64_t tokens) { return format_count(tokens) + " tokens"; });
  const auto show = [report = bar.callback(), total = set.inputs()](int64_t done) {
    report("scoring", done, total);
    return false;
  };
  return score_choices(session, set, show).value();
}

}  // namespace

void eval_choices(const EvalOptions& options) {
  const std::string& path = options.choices.value();
  if (options.to) {
    check_destination(*options.to, path, "the benchmark", "scores.jsonl");
    require_replaceable(*options.to);
  }
  SavedModel saved(options.run, options.step, options.overrides,
                   {"train.micro_batch_size", "train.seq_len", "model.max_seq_len", "train.document_mask",
                    "train.end_of_text", "data.tokenizer", "device", "train.precision", "train.threads"});
  const RunConfig& config = saved.config();
  const ChoiceSet set = read_choices(path, config.data, {config.model.vocab_size, config.model.max_seq_len});
  const std::optional<int32_t> end_of_text = find_end_of_text(config, {});
  Session& session = saved.load();
  session.model.set_document_mask(end_of_text);
  const std::vector<double> scores = score_with_progress(session, set, options.json);
  if (options.to) write_scores(*options.to, set, scores);

  Json result = {{"step", saved.step()}, {"examples", set.examples.size()}, {"truncated", set.truncated}};
  std::string text = fmt::format("{}, on {}", saved.folder().string(), describe_choices(set));
  for (const auto& [name, share] : accuracies(set, scores)) {
    result[name] = share;
    text += fmt::format("\n{} {:.4f}", name, share);
  }
  print_line(options.json ? result.dump() : text);
  require_output_written();
}

}  // namespace lathe

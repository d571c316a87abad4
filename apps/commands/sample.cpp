// lathe sample: continues a prompt with a saved model, printing each token as it comes.
#include <algorithm>

#include "apps/commands/command.h"
#include "apps/saved_model.h"
#include "apps/terminal.h"
#include "data/dataset.h"
#include "model/generate.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// Without a tokenizer, the vocabulary's size tells which of the usual ones made the data.
int32_t document_start(const Tokenizer* tokenizer, int64_t vocab_size) {
  if (tokenizer != nullptr && tokenizer->document_start() < vocab_size) return tokenizer->document_start();
  for (const TokenFormat& format : {kLlama3Shard, kGpt2Shard}) {
    if (vocab_size >= format.vocab_size) return format.document_start;
  }
  return 0;
}

// A model may have more ids than its tokenizer, and a tokenizer may leave some unused.
bool has_id(const Tokenizer& tokenizer, int32_t id) {
  return tokenizer.token_bytes(id) > 0 || tokenizer.decode(id) != "\ufffd";
}

std::vector<int32_t> parse_ids(std::string text) {
  std::ranges::replace(text, ' ', ',');
  std::vector<int32_t> ids;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    if (end > begin) {
      ids.push_back(static_cast<int32_t>(
          parse_number<int64_t>("--prompt-ids", text.substr(begin, end - begin), between(0, INT32_MAX))));
    }
    begin = end + 1;
  }
  return ids;
}

class SampleCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    declare_saved_model(arguments, run_path_, step_);
    arguments.overrides(overrides_, "As in device=cpu or data.tokenizer=gpt2_tokenizer.bin");
    arguments.option("--prompt", prompt_, "Text to continue");
    arguments.option("--prompt-ids", prompt_ids_, "Or token ids to continue, as in 464,3290");
    arguments.option("--tokens", tokens_, between(1, 1e9), "How many tokens to generate");
    arguments.option("--temperature", sampling_.temperature, kNonNegative, "0 always takes the likeliest token");
    arguments.option("--top-k", sampling_.top_k, kNonNegative, "Choose among this many likeliest tokens; 0 for all");
    arguments.option("--top-p", sampling_.top_p, {0, 1, false, true}, "Choose among the likeliest that sum to this");
    arguments.option("--seed", seed_, kNonNegative, "The same seed gives the same text");
    arguments.flag("--raw", raw_, "Print the exact bytes, even invalid UTF-8 and control codes");
  }

  void run() override {
    const SavedRun run(run_path_, overrides_, {"data.tokenizer"}, step_);
    const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(run.config().data);
    const int64_t vocab_size = run.config().model.vocab_size;
    std::vector<int32_t> prompt = read_prompt(tokenizer.get(), vocab_size);
    if (!tokenizer) warn("this run has no tokenizer, so its token ids follow; give data.tokenizer=PATH to see text");

    SafeText text;
    const auto print_token = [&](int32_t id) {
      const std::string bytes = tokenizer ? tokenizer->decode(id) : std::to_string(id) + " ";
      print_raw(raw_ ? bytes : text.feed(bytes));
      require_output_written();
      return true;
    };
    std::ranges::for_each(prompt, print_token);
    if (prompt.empty()) prompt = {document_start(tokenizer.get(), vocab_size)};
    sampling_.seed = seed_;
    for (int32_t id = 0; tokenizer && id < vocab_size; ++id) {
      if (has_id(*tokenizer, id)) sampling_.ids.push_back(id);
    }
    generate(run.model(), prompt, tokens_, sampling_, print_token);
    if (!raw_) print_line(text.finish());
  }

 private:
  std::vector<int32_t> read_prompt(const Tokenizer* tokenizer, int64_t vocab_size) const {
    if (prompt_ && prompt_ids_) reject("--prompt and --prompt-ids are both given; keep one");
    std::vector<int32_t> ids = parse_ids(prompt_ids_.value_or(""));
    if (prompt_ && !prompt_->empty()) {
      if (tokenizer == nullptr || !tokenizer->can_encode()) {
        reject(
            "--prompt: this run has no tokenizer that can encode text; use --prompt-ids, or give the one that made its "
            "tokens in data.tokenizer");
      }
      ids = tokenizer->encode(*prompt_);
    }
    for (const int32_t id : ids) {
      if (id >= vocab_size) {
        reject("the prompt has the token {}, outside this model's vocabulary of {} ids; remove it", id, vocab_size);
      }
      if (tokenizer != nullptr && !has_id(*tokenizer, id)) {
        reject("the prompt has the token {}, which this model's tokenizer lacks; remove it", id);
      }
    }
    return ids;
  }

  std::string run_path_;
  std::optional<int64_t> step_;
  std::vector<std::string> overrides_;
  std::optional<std::string> prompt_;
  std::optional<std::string> prompt_ids_;
  int64_t tokens_ = 256;
  int64_t seed_ = 1;
  Sampling sampling_;
  bool raw_ = false;
};

}  // namespace

std::unique_ptr<Command> make_sample_command() { return std::make_unique<SampleCommand>(); }

}  // namespace lathe

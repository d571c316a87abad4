// The flags of all commands. They share one file because CLI11's header is slow to compile.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <filesystem>
#include <memory>
#include <sstream>
#include <type_traits>

#include "apps/commands/commands.h"
#include "apps/terminal.h"
#include "apps/version.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// Makes `command` run when it is named, and returns its options for the caller to declare.
template <class Options>
Options& runs(CLI::App& command, void (*function)(const Options&)) {
  const auto options = std::make_shared<Options>();
  command.require_subcommand(0)->callback([options, function] { function(*options); });
  return *options;
}

template <class Value>
void add_positional(CLI::App& command, const std::string& name, Value& value, const std::string& help) {
  command.add_option(name, value, help)->required()->type_name("");
}

void add_overrides(CLI::App& command, Words& overrides, const std::string& help) {
  command.add_option("OVERRIDES", overrides, help)->type_name("key=value");
}

// CLI11's own binding would turn an empty text into an absent value.
template <class Text>
void add_text(CLI::App& command, const std::string& flag, Text& value, const std::string& help) {
  command.add_option_function<std::string>(flag, [&value](const std::string& text) { value = text; }, help);
}

template <class Value>
void add_number(CLI::App& command, const std::string& flag, Value& value, Range range, const std::string& help) {
  const auto read = [flag, range, &value](const std::string& text) { value = parse_number<Value>(flag, text, range); };
  CLI::Option* option = command.add_option_function<std::string>(flag, read, help);
  option->type_name(std::is_floating_point_v<Value> ? "X" : "N");
  if constexpr (std::is_arithmetic_v<Value>) option->default_str(fmt::format("{}", value));
}

// `names` are in the order of the enum.
template <class Enum>
void add_choice(CLI::App& command, const std::string& flag, Enum& value, const Words& names, const std::string& help) {
  const auto read = [flag, names, &value](const std::string& text) {
    ConfigNode given;
    given.set(flag, ConfigNode::scalar(text));
    Section(given).read_enum(flag, value, names);
  };
  command.add_option_function<std::string>(flag, read, help);
}

void add_saved_model(CLI::App& command, SavedOptions& o, const std::string& overrides_help) {
  add_positional(command, "RUN", o.run, "A run folder, one checkpoint's folder, or a Hugging Face folder");
  add_number(command, "--step", o.step, kPositive, "Use the run's checkpoint of this step, not its last");
  add_overrides(command, o.overrides, overrides_help);
}

void add_training_commands(CLI::App& app) {
  CLI::App& train = *app.add_subcommand("train", "Train a model, or continue from its last checkpoint");
  TrainOptions& t = runs(train, train_command);
  add_positional(train, "CONFIG", t.config, "A YAML file");
  add_overrides(train, t.overrides, "Changes to it, as in optimizer.lr=3e-3");
  train.add_flag("--restart", t.restart, "Delete the run in `out` and start over");
  train.add_flag("--force", t.force, "Continue the run in `out` although its settings or data differ");
  add_number(train, "--gpus", t.gpus, between(0, 1024),
             "Start one rank for each of this many GPUs, without a launcher");
  add_text(train, "--trace", t.trace, "Write the first steps' ops to this file, for Perfetto or chrome://tracing");
  add_number(train, "--trace-steps", t.trace_steps, between(1, 1000), "How many steps to trace; by default 10");
  train.add_flag("--find-nan", t.find_nan, "Check every op, and stop at the first that yields NaN or an infinity");

  CLI::App& plan = *app.add_subcommand("plan", "Show each rank's memory, work and traffic, without the hardware");
  PlanOptions& p = runs(plan, plan_command);
  add_positional(plan, "CONFIG", p.config, "A YAML file");
  add_overrides(plan, p.overrides, "Changes to it, as in dist.zero_stage=3");
  add_number(plan, "--world-size", p.world_size, between(1, 1 << 20), "How many ranks");
  add_text(plan, "--card", p.card, "A GPU, such as h100: say whether the run fits, and estimate a step's time");
  plan.add_flag("--search", p.search, "List instead the layouts that fit the card, fastest first");
  CLI::Option* json = plan.add_flag("--json", p.json, "Print one JSON object");
  plan.add_flag("--owners", p.owners, "List instead which rank gets the gradient of each parameter, and updates it")
      ->excludes(json)
      ->excludes("--card")
      ->excludes("--search");
}

void add_saved_model_commands(CLI::App& app) {
  CLI::App& eval = *app.add_subcommand("eval", "Measure a run's validation loss, or its accuracy on a benchmark");
  EvalOptions& e = runs(eval, eval_command);
  add_saved_model(eval, e, "As in data.val=other.txt, train.eval_tokens=1e7 or device=cpu");
  add_text(eval, "--choices", e.choices, "Score these multiple-choice examples instead: JSON Lines, as HellaSwag's");
  add_text(eval, "--to", e.to, "With --choices, write each example's log-likelihoods to this file");
  eval.add_flag("--json", e.json, "Print one JSON object");

  CLI::App& sample = *app.add_subcommand("sample", "Generate text from a run");
  SampleOptions& s = runs(sample, sample_command);
  add_saved_model(sample, s, "As in device=cpu or data.tokenizer=gpt2_tokenizer.bin");
  add_text(sample, "--prompt", s.prompt, "Text to continue");
  add_text(sample, "--prompt-ids", s.prompt_ids, "Or token ids to continue, as in 464,3290");
  add_number(sample, "--tokens", s.tokens, between(1, 1e9), "How many tokens to generate");
  add_number(sample, "--temperature", s.sampling.temperature, kNonNegative, "0 always takes the likeliest token");
  add_number(sample, "--top-k", s.sampling.top_k, kNonNegative, "Choose among this many likeliest tokens; 0 for all");
  add_number(sample, "--top-p", s.sampling.top_p, {0, 1, false, true}, "Choose among the likeliest that sum to this");
  add_number(sample, "--seed", s.seed, kNonNegative, "The same seed gives the same text");
  sample.add_flag("--raw", s.raw, "Print the exact bytes, even invalid UTF-8 and control codes");

  CLI::App& exporter = *app.add_subcommand("export", "Write a run's model as a Hugging Face folder");
  ExportOptions& x = runs(exporter, export_command);
  add_saved_model(exporter, x, "Only data.tokenizer=PATH");
  add_text(exporter, "--to", x.to, "The folder to write, which must be new or empty");
  add_choice(exporter, "--dtype", x.dtype, {"fp32", "bf16"}, "Of the weights: fp32 (the default) or bf16");
  exporter.add_flag("--state", x.state, "Write the optimizer's state instead, as whole fp32 tensors");
}

void add_data_commands(CLI::App& app) {
  CLI::App& data = *app.add_subcommand("data", "Make, download and look into token shards")->require_subcommand(1);

  CLI::App& prepare = *data.add_subcommand("prepare", "Turn text into token shards");
  DataPrepareOptions& p = runs(prepare, data_prepare_command);
  add_positional(
      prepare, "INPUT", p.inputs,
      "Files, folders and globs of text, JSON or Parquet, also compressed or in archives; - is standard input");
  add_text(prepare, "--out", p.out, "The folder to make (required)");
  add_text(prepare, "--tokenizer", p.tokenizer,
           "bytes (the default), bpe:N to train one with N ids, or the path of a tokenizer.json");
  add_number(prepare, "--val-fraction", p.val_fraction, {0, 1, true, false},
             "The share of the tokens to hold out, from across the input");
  add_text(prepare, "--field", p.text.field, "The field that holds the text, such as meta.body (default: text)");
  add_choice(prepare, "--format", p.text.format, {"auto", "text", "jsonl", "raw"},
             "auto (the default), text, jsonl, or raw for the unpacked bytes as they are");
  add_number(prepare, "--shard-tokens", p.shard_tokens, between(1, INT32_MAX), "Tokens in a full shard");
  add_number(prepare, "--threads", p.threads, between(1, 1024), "By default, all cores");
  prepare.add_flag("--force", p.replace, "Replace the data set in --out");

  CLI::App& fetch = *data.add_subcommand("fetch", "Download a public data set, or any data set's files on the hub");
  DataFetchOptions& f = runs(fetch, data_fetch_command);
  add_positional(fetch, "NAME", f.name,
                 "A repository on the hub, as OWNER/NAME; or " + join_words(public_set_names(), "or"));
  fetch.add_option("PATTERN", f.patterns, "The repository's files to take, as in 'data/train-*.parquet'")
      ->type_name("");
  add_text(fetch, "--revision", f.revision, "The repository's branch, tag or commit (default: main)");
  add_text(fetch, "--out", f.out, "The folder (default: datasets/NAME)");
  add_number(fetch, "--shards", f.shards, kPositive,
             "Only the first N files of a repository, or training shards of 100M tokens and 200 MB each");
  fetch.add_flag("--dry-run", f.dry_run, "List the repository's files that match, and download none");
  add_number(fetch, "--retries", f.retry.retries, between(0, 1000),
             "How often in a row to try a failed download again");

  CLI::App& inspect = *data.add_subcommand("inspect", "Show a shard's header and its first tokens");
  DataInspectOptions& i = runs(inspect, data_inspect_command);
  add_positional(inspect, "PATH", i.path, "A shard, a glob of shards, or a prepared or fetched folder");
  add_number(inspect, "--tokens", i.tokens, between(0, 1e6), "How many of the first tokens to show");
  add_text(inspect, "--tokenizer", i.tokenizer, "To decode with; by default, the one beside the shard");
  add_text(inspect, "--headerless", i.headerless,
           "uint16 or uint32, for a .bin file without a header, such as nanoGPT's");
  inspect.add_flag("--verify", i.verify, "Read every byte, and compare with the manifest's checksums");
}

void add_comparison_commands(CLI::App& app) {
  CLI::App& sweep = *app.add_subcommand("sweep", "Tune and compare optimizers, or any other settings");
  SweepOptions& s = runs(sweep, sweep_command);
  add_positional(sweep, "FILE", s.file, "A run's YAML file with a `sweep` section");
  add_overrides(sweep, s.overrides, "Changes to it, as in sweep.jobs=4 or model.layers=2");
  sweep.add_flag("--dry-run", s.dry_run, "List the trials with their compute and disk, and run none");
  sweep.add_flag("--retry", s.retry, "Run the trials that failed again");

  CLI::App& report = *app.add_subcommand("report", "Compare runs in a table, a CSV file, figures and a web page");
  ReportOptions& r = runs(report, report_command);
  add_positional(report, "DIR", r.folders, "The `out` of a sweep or of a run, or a folder above some");
  add_text(report, "--to", r.to, "Where to write; by default DIR, or for several, `report` beside the first");
  add_text(report, "--baseline", r.baseline, "The arm that speed-ups refer to; by default AdamW's");
}

void add_optim_commands(CLI::App& app) {
  CLI::App& optim = *app.add_subcommand("optim", "Inspect and check the optimizers")->require_subcommand(1);

  CLI::App& list = *optim.add_subcommand("list", "List the rules with their keys, defaults and state");
  add_text(list, "RULE", runs(list, optim_list_command).rule, "One rule, instead of all");

  CLI::App& replay = *optim.add_subcommand("replay", "Feed recorded gradients through the optimizer");
  OptimReplayOptions& r = runs(replay, optim_replay_command);
  add_positional(replay, "CASE", r.path, "A safetensors file of recorded gradients");
  add_overrides(replay, r.overrides, "As in optimizer.state_dtype=int8 or device=cpu");
  add_text(replay, "--to", r.to, "Write the weights after every step to this file");
}

void add_machine_commands(CLI::App& app) {
  CLI::App& bench = *app.add_subcommand("bench", "Measure speed against the machine's ceilings")->require_subcommand(1);

  CLI::App& step = *bench.add_subcommand("step", "Time a training step by op; `lathe bench CONFIG` is short for this");
  BenchStepOptions& s = runs(step, bench_step_command);
  add_positional(step, "CONFIG", s.config, "A YAML file, for its model, batch, optimizer, device and precision");
  add_overrides(step, s.overrides, "Changes to it, as in train.seq_len=1024");
  add_number(step, "--seconds", s.seconds, kNonNegative, "How long to repeat the step");
  add_number(step, "--threads", s.threads, between(1, 1024),
             "On a CPU, show instead the speed-up that the step's tasks allow on this many threads");
  step.add_flag("--fast-paths", s.fast_paths, "On a GPU, time the step without each fast path in turn instead");
  step.add_flag("--json", s.json, "Print one JSON object");

  CLI::App& optim = *bench.add_subcommand("optim", "Time each optimizer's step on a model");
  BenchOptimOptions& o = runs(optim, bench_optim_command);
  add_positional(optim, "CONFIG", o.config, "A YAML file, for its model, optimizer, device and precision");
  add_overrides(optim, o.overrides, "Changes to it, as in optimizer.state_dtype=int8");
  add_text(optim, "--rules", o.rules, "The rules to time, such as adamw,muon; by default all");
  add_number(optim, "--seconds", o.seconds, kNonNegative, "How long to repeat each rule's steps");
  add_number(optim, "--split", o.split, kNonNegative, "Time as many elements as N tensors, and as one");
  optim.add_flag("--json", o.json, "Print one JSON object");

  CLI::App& doctor = *app.add_subcommand("doctor", "List devices and libraries, and check their arithmetic");
  doctor.require_subcommand(0)->callback(doctor_command);
}

// The commands below `parent`, and theirs, so that "prepare" leads to "data prepare".
Words commands_of(const CLI::App& parent) {
  Words names;
  for (const CLI::App* command : parent.get_subcommands({})) {
    names.push_back(command->get_name());
    for (const std::string& inner : commands_of(*command)) names.push_back(command->get_name() + " " + inner);
  }
  return names;
}

std::string unknown_word(const std::string& word, const Words& valid) {
  const std::string nearest = nearest_word(word, valid);
  return "'" + word + "' is not known" + (nearest.empty() ? "" : " (did you mean " + nearest + "?)");
}

void print_help(const CLI::App& app, const Words& names) {
  const CLI::App* command = &app;
  std::string path;
  for (const std::string& name : names) {
    const auto found = command->get_subcommands([&](const CLI::App* inner) { return inner->get_name() == name; });
    if (found.empty()) reject("{}; see `lathe help{}`", unknown_word(name, commands_of(*command)), path);
    command = found.front();
    path += " " + name;
  }
  print_text(command->get_formatter()->make_help(command, "lathe" + path, CLI::AppFormatMode::Normal));
}

void add_help_command(CLI::App& app) {
  CLI::App& help = *app.add_subcommand("help", "Show a command's arguments, as in `lathe help train`");
  const auto names = std::make_shared<Words>();
  help.add_option("COMMAND", *names, "Such as train, or data prepare; by default, list them")->type_name("");
  help.require_subcommand(0)->callback([&app, names] { print_help(app, *names); });
}

// CLI11 says only that a subcommand is required, or that a word was not expected. This adds the nearest valid word.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  std::string invocation = "lathe";
  const CLI::App* deepest = &app;
  while (!deepest->get_subcommands().empty()) {
    deepest = deepest->get_subcommands().front();
    invocation += " " + deepest->get_name();
  }
  Words valid = commands_of(*deepest);
  for (const CLI::Option* option : deepest->get_options()) {
    if (option->nonpositional()) valid.push_back(option->get_name());
  }

  const Words unexpected = deepest->remaining();
  const std::string problem = unexpected.empty() ? error.what() : unknown_word(unexpected[0], valid);
  return problem + "; see `" + invocation + " --help`";
}

// `bench CONFIG` is short for `bench step CONFIG`.
std::vector<const char*> expand_bench(int argc, char** argv) {
  std::vector<const char*> words(argv, argv + argc);
  if (argc < 3 || std::string_view(argv[1]) != "bench") return words;
  const std::string_view next = argv[2];
  if (next != "step" && next != "optim" && next != "-h" && next != "--help") words.insert(words.begin() + 2, "step");
  return words;
}

// The configs that were installed with this command, or else those of the checkout.
fs::path shipped_configs() {
  std::error_code unreachable;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", unreachable).parent_path().parent_path();
  const fs::path installed = prefix / "share/lathe/configs";
  return fs::is_directory(installed, unreachable) ? installed : "configs";
}

}  // namespace

void run_command_line(int argc, char** argv) {
  const std::string quickstart = shipped_configs() / "quickstart.yaml";
  CLI::App app("Pretrains GPTs on a CPU or a GPU. Start with: lathe train " + quickstart, "lathe");
  app.set_version_flag("--version", std::string("lathe ") + version() + " (commit " + commit() + ")");
  app.require_subcommand(1);
  add_training_commands(app);
  add_saved_model_commands(app);
  add_data_commands(app);
  add_comparison_commands(app);
  add_optim_commands(app);
  add_machine_commands(app);
  add_help_command(app);
  const ScopedWarningHandler warnings([](const std::string& message) { print_line("warning: " + message, stderr); });
  try {
    const std::vector<const char*> words = expand_bench(argc, argv);
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& request) {  // --help or --version
    std::ostringstream text;
    app.exit(request, text);
    print_text(text.str());
  } catch (const CLI::ParseError& error) {
    throw InputError(explain(app, error));
  }
}

}  // namespace lathe

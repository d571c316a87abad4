#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <cstdio>

#include "apps/commands/command.h"
#include "apps/shipped_configs.h"
#include "apps/terminal.h"
#include "apps/version.h"
#include "dist/comm/agree.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/host/address_limit.h"

namespace lathe {
namespace {

struct Subcommand {
  std::string_view name;  // "group name" for a member of a group, whose own row comes first
  const char* summary;
  std::unique_ptr<Command> (*make)();  // nullptr for a group
};

constexpr std::array kSubcommands = {
    Subcommand{"train", "Train a model, or continue from its last checkpoint", make_train_command},
    Subcommand{"plan", "Show each rank's memory, work and traffic, without the hardware", make_plan_command},
    Subcommand{"eval", "Measure a run's validation loss", make_eval_command},
    Subcommand{"sample", "Generate text from a run", make_sample_command},
    Subcommand{"export", "Write a run's model as a Hugging Face folder", make_export_command},
    Subcommand{"data", "Make, download and look into token shards", nullptr},
    Subcommand{"data prepare", "Turn text into token shards", make_data_prepare_command},
    Subcommand{"data fetch", "Download a public data set", make_data_fetch_command},
    Subcommand{"data inspect", "Show a shard's header and its first tokens", make_data_inspect_command},
    Subcommand{"sweep", "Tune and compare optimizers, or any other settings", make_sweep_command},
    Subcommand{"report", "Compare runs in a table, a CSV file, figures and a web page", make_report_command},
    Subcommand{"optim", "Inspect and check the optimizers", nullptr},
    Subcommand{"optim list", "List the rules with their keys, defaults and state", make_optim_list_command},
    Subcommand{"optim replay", "Feed recorded gradients through the optimizer", make_optim_replay_command},
    Subcommand{"bench", "Measure speed against the machine's ceilings", nullptr},
    Subcommand{"bench step", "Time a training step by op; `lathe bench CONFIG` is short for this", make_bench_command},
    Subcommand{"bench optim", "Time each optimizer's step on a model", make_bench_optim_command},
    Subcommand{"doctor", "List devices and libraries, and check their arithmetic", make_doctor_command},
};

class CliArguments final : public Arguments {
 public:
  explicit CliArguments(CLI::App& app) : app_(app) {}

  void positional(const std::string& name, std::string& value, const std::string& help) override {
    app_.add_option(name, value, help)->required()->type_name("");
  }
  void positionals(const std::string& name, std::vector<std::string>& values, const std::string& help) override {
    app_.add_option(name, values, help)->required()->type_name("");
  }
  void overrides(std::vector<std::string>& values, const std::string& help) override {
    app_.add_option("OVERRIDES", values, help)->type_name("key=value");
  }
  void flag(const std::string& name, bool& value, const std::string& help) override {
    app_.add_flag(name, value, help);
  }
  void option(const std::string& name, std::optional<std::string>& value, const std::string& help) override {
    app_.add_option_function<std::string>(name, [&value](const std::string& text) { value = text; }, help);
  }
  void option(const std::string& name, int64_t& value, Range range, const std::string& help) override {
    number(name, value, range, help).type_name("N");
  }
  void option(const std::string& name, std::optional<int64_t>& value, Range range, const std::string& help) override {
    const auto read = [name, range, &value](const std::string& text) {
      value = parse_number<int64_t>(name, text, range);
    };
    app_.add_option_function<std::string>(name, read, help)->type_name("N");
  }
  void option(const std::string& name, double& value, Range range, const std::string& help) override {
    number(name, value, range, help).type_name("X");
  }
  void option(const std::string& name, float& value, Range range, const std::string& help) override {
    number(name, value, range, help).type_name("X");
  }

 private:
  template <class Number>
  CLI::Option& number(const std::string& name, Number& value, Range range, const std::string& help) {
    const auto read = [name, range, &value](const std::string& text) {
      value = parse_number<Number>(name, text, range);
    };
    return *app_.add_option_function<std::string>(name, read, help)->default_str(fmt::format("{}", value));
  }

  CLI::App& app_;
};

std::vector<std::unique_ptr<Command>> add_subcommands(CLI::App& app) {
  std::vector<std::unique_ptr<Command>> commands;
  for (const Subcommand& row : kSubcommands) {
    const size_t space = row.name.find(' ');
    const bool is_member = space != std::string_view::npos;
    CLI::App& parent = is_member ? *app.get_subcommand(std::string(row.name.substr(0, space))) : app;
    CLI::App& parser = *parent.add_subcommand(std::string(row.name.substr(is_member ? space + 1 : 0)), row.summary);
    parser.require_subcommand(row.make == nullptr ? 1 : 0);
    if (row.make == nullptr) continue;
    Command& command = *commands.emplace_back(row.make());
    CliArguments arguments(parser);
    command.declare(arguments);
    parser.callback([&command] { command.run(); });
  }
  return commands;
}

// CLI11 says only that a subcommand is required, or that a word was not expected.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  std::string invocation = "lathe";
  const CLI::App* deepest = &app;
  while (!deepest->get_subcommands().empty()) {
    deepest = deepest->get_subcommands().front();
    invocation += " " + deepest->get_name();
  }
  std::vector<std::string> valid;
  for (const CLI::App* choice : deepest->get_subcommands({})) valid.push_back(choice->get_name());
  for (const CLI::Option* option : deepest->get_options()) valid.push_back(option->get_name());

  std::string problem = error.what();
  if (const std::vector<std::string> unexpected = deepest->remaining(); !unexpected.empty()) {
    const std::string nearest = nearest_word(unexpected[0], valid);
    problem = "'" + unexpected[0] + "' is not known" + (nearest.empty() ? "" : " (did you mean " + nearest + "?)");
  }
  return problem + "; see `" + invocation + " --help`";
}

// `bench CONFIG` is `bench step CONFIG`, as are `bench --json CONFIG` and the like.
std::vector<const char*> with_default_member(int argc, char** argv) {
  std::vector<const char*> words(argv, argv + argc);
  if (argc < 3 || std::string_view(argv[1]) != "bench") return words;
  const std::string next = argv[2];
  const bool is_member = std::ranges::find(kSubcommands, "bench " + next, &Subcommand::name) != kSubcommands.end();
  if (!is_member && next != "-h" && next != "--help") words.insert(words.begin() + 2, "step");
  return words;
}

void run_command_line(int argc, char** argv) {
  const std::string quickstart = shipped_configs() / "quickstart.yaml";
  CLI::App app("Pretrains GPTs on a CPU or a GPU. Start with: lathe train " + quickstart, "lathe");
  app.set_version_flag("--version", std::string("lathe ") + version() + " (commit " + commit() + ")");
  app.require_subcommand(1);
  const std::vector<std::unique_ptr<Command>> commands = add_subcommands(app);
  try {
    const std::vector<const char*> words = with_default_member(argc, argv);
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& request) {  // --help or --version
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(explain(app, error));
  }
}

}  // namespace
}  // namespace lathe

int main(int argc, char** argv) {
  try {
    lathe::fit_to_address_limit(argv);
    lathe::run_command_line(argc, argv);
    return 0;
  } catch (const std::exception&) {
    const lathe::Failure failure = lathe::current_failure();
    lathe::print_line("error: " + failure.message, stderr);
    return failure.status;
  }
}

// A subcommand is one file with a Command, a factory declared here, and a row in main.cpp's table.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/config/section.h"

namespace lathe {

// An argument's value, written and checked as in a configuration file.
template <class Number>
Number parse_number(const std::string& name, const std::string& text, Range range) {
  ConfigNode given;
  given.set(name, ConfigNode::scalar(text));
  Number value{};
  Section(given).read(name, value, range);
  return value;
}

// Binds command-line arguments to variables, which hold the defaults.
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void positional(const std::string& name, std::string& value, const std::string& help) = 0;
  // One or more, as the last positional.
  virtual void positionals(const std::string& name, std::vector<std::string>& values, const std::string& help) = 0;
  // Any number of key=value, after the positionals.
  virtual void overrides(std::vector<std::string>& values, const std::string& help) = 0;
  virtual void flag(const std::string& name, bool& value, const std::string& help) = 0;
  virtual void option(const std::string& name, std::optional<std::string>& value, const std::string& help) = 0;
  virtual void option(const std::string& name, int64_t& value, Range range, const std::string& help) = 0;
  virtual void option(const std::string& name, std::optional<int64_t>& value, Range range, const std::string& help) = 0;
  virtual void option(const std::string& name, float& value, Range range, const std::string& help) = 0;
  virtual void option(const std::string& name, double& value, Range range, const std::string& help) = 0;
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Arguments& arguments) = 0;
  // Throws InputError for exit status 2, and any other exception for 1.
  virtual void run() = 0;
};

std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_plan_command();
std::unique_ptr<Command> make_eval_command();
std::unique_ptr<Command> make_sample_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_data_prepare_command();
std::unique_ptr<Command> make_data_fetch_command();
std::unique_ptr<Command> make_data_inspect_command();
std::unique_ptr<Command> make_sweep_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_optim_list_command();
std::unique_ptr<Command> make_optim_replay_command();
std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_bench_optim_command();
std::unique_ptr<Command> make_doctor_command();

}  // namespace lathe

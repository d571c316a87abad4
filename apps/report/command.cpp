#include "apps/command.h"
#include "runtime/error.h"

namespace lathe {
namespace {

class Unwritten final : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}
  void run() override { throw InputError("this command is not written yet"); }
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<Unwritten>(); }

}  // namespace lathe

#include <cstdio>

#include "apps/commands/commands.h"
#include "apps/terminal.h"
#include "dist/comm/agree.h"
#include "runtime/host/address_limit.h"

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

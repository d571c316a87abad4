#include "dist/launch/process_info.h"

#include <filesystem>
#include <fstream>

namespace lathe {

ProcessInfo process_info(pid_t process) {
  const std::filesystem::path folder = "/proc/" + std::to_string(process);
  ProcessInfo info;
  std::ifstream status(folder / "status");
  std::string word;
  status >> word >> info.name;
  while (status >> word && word != "PPid:") continue;
  status >> info.parent;

  std::ifstream command(folder / "cmdline");
  while (std::getline(command, word, '\0')) info.command.push_back(word);
  std::ifstream environment(folder / "environ");
  while (std::getline(environment, word, '\0')) info.environment.push_back(word);
  std::error_code hidden;
  info.reads_terminal = std::filesystem::read_symlink(folder / "fd/0", hidden).parent_path() == "/dev/pts";
  return info;
}

}  // namespace lathe

#include "tests/data/data_workspace.h"

#include <cstring>

#include "tests/data/shard_files.h"

namespace lathe {

std::string json_line(const std::string& text, const std::string& field) {
  std::string line = R"({"id": 7, ")" + field + R"(": ")";
  for (const char c : text) line += c == '\n' ? std::string("\\n") : std::string(1, c);
  return line + "\"}\n";
}

Outcome DataWorkspace::prepare(const Words& arguments, const Launch& launch) const {
  return lathe(Words{"data", "prepare"} + arguments, launch);
}

Launch DataWorkspace::piping(const std::string& name) { return {.launcher = {"sh", "-c", R"(cat "$0" | "$@")", name}}; }

Ids DataWorkspace::ids_in(const std::string& prefix) const {
  Ids ids;
  for (int shard = 0;; ++shard) {
    const std::string name = prefix + std::to_string(1'000'000 + shard).substr(1) + ".bin";
    if (!exists(name)) return ids;
    const std::string bytes = read(name);
    const auto count = static_cast<uint32_t>((bytes.size() - 1024) / 2);
    EXPECT_EQ(bytes.substr(0, 1024), llmc_header({20240520, 1, count})) << name;
    for (size_t at = 1024; at < bytes.size(); at += 2) {
      uint16_t id = 0;
      std::memcpy(&id, &bytes[at], sizeof id);
      ids.push_back(id);
    }
  }
}

std::string DataWorkspace::text_in(const std::string& prefix) const {
  const Ids ids = ids_in(prefix);
  return {ids.begin(), ids.end()};
}

std::string DataWorkspace::text_of(const std::string& name, const std::string& content, const Words& options) const {
  dir.write(name, content);
  const Outcome outcome = prepare(Words{name, "--out", "read", "--force", "--val-fraction", "0"} + options);
  return outcome.status == 0 ? text_in("read/train_") : "status " + std::to_string(outcome.status) + ", " + outcome.err;
}

}  // namespace lathe

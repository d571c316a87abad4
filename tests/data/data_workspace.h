#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/apps/workspace.h"

namespace lathe {

using Ids = std::vector<int32_t>;

// One line of JSON Lines, for text that needs no escapes but for its newlines.
std::string json_line(const std::string& text, const std::string& field = "text");

class DataWorkspace : public Workspace {
 protected:
  Outcome prepare(const Words& arguments, const Launch& launch = {}) const;
  // A launch whose standard input is a pipe that carries the file.
  static Launch piping(const std::string& name);

  // Of the shards <prefix>000000.bin and so on, read by the format's own rules.
  Ids ids_in(const std::string& prefix) const;
  // The same for shards of bytes.
  std::string text_in(const std::string& prefix) const;

  // What `data prepare` reads in a file of that name and content, or else its error.
  std::string text_of(const std::string& name, const std::string& content, const Words& options = {}) const;
};

}  // namespace lathe

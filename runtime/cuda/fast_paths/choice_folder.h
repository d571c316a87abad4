// Choices on disk. Each is <checksum of the question>/choice.json, and never changes once it is there. A folder cannot
// be renamed onto one that has a file in it, so among processes that write at once the first wins, without a lock.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "runtime/cuda/fast_paths/choices.h"

namespace lathe::cuda {

class ChoiceFolder {
 public:
  // Sees only the choices that were made on `card`, which also names the library's version. Touches nothing.
  ChoiceFolder(std::filesystem::path path, std::string card) : path_(std::move(path)), card_(std::move(card)) {}

  // The choice for the same work among the same ways. Throws InputError if it is damaged.
  std::optional<Choice> find(const Choice& question) const;
  // Stores the choice unless the folder has one for this question. Returns the one that it then has.
  Choice offer(const Choice& choice) const;

 private:
  std::filesystem::path entry_for(const Choice& question) const;

  std::filesystem::path path_;
  std::string card_;
};

}  // namespace lathe::cuda

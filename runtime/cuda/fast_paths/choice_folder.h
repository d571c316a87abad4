// Stores choices on disk, each as <checksum of the question>/choice.json, which never changes afterwards. Renaming a
// folder onto a non-empty one fails, so when processes write at once the first wins, without a lock.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "runtime/cuda/fast_paths/choices.h"

namespace lathe::cuda {

class ChoiceFolder {
 public:
  // Finds only the choices that were made on `card`, which also names the library's version. Creates no folder.
  ChoiceFolder(std::filesystem::path path, std::string card) : path_(std::move(path)), card_(std::move(card)) {}

  // The stored choice with the question's `work` and `ways`. Throws InputError if it is damaged.
  std::optional<Choice> find(const Choice& question) const;
  // Stores the choice, unless the folder already has one for this question. Returns the stored one.
  Choice offer(const Choice& choice) const;

 private:
  std::filesystem::path entry_for(const Choice& question) const;

  std::filesystem::path path_;
  std::string card_;
};

}  // namespace lathe::cuda

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runtime/io/safetensors.h"

namespace lathe {

// The tensors in a folder's model.safetensors, or else in the files that model.safetensors.index.json lists.
class HfWeightFiles {
 public:
  struct Stored {
    const SafetensorsReader* file;
    const SafetensorsReader::Entry* entry;
  };

  // Reads the headers only. Files that are missing, damaged or at odds with their index are an InputError.
  explicit HfWeightFiles(const std::filesystem::path& folder);

  const std::map<std::string, Stored>& tensors() const { return tensors_; }
  // Or nullptr.
  const Stored* find(const std::string& name) const;

 private:
  void open(const std::filesystem::path& path);
  void open_indexed(const std::filesystem::path& index);

  std::vector<std::unique_ptr<SafetensorsReader>> files_;
  std::map<std::string, Stored> tensors_;
};

// Their names alone, for which an index is enough. None if the folder has no weights.
std::set<std::string> hf_tensor_names(const std::filesystem::path& folder);

}  // namespace lathe

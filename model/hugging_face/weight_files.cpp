#include "model/hugging_face/weight_files.h"

#include "model/hugging_face/family.h"
#include "model/hugging_face/json_file.h"
#include "runtime/base/require.h"
#include "runtime/io/confine.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexFile = "model.safetensors.index.json";

// Each entry's key is a tensor, and its text a file.
std::vector<ConfigNode> read_index(const fs::path& index) {
  ConfigNode json = read_json_object(index);
  ConfigNode* map = json.find("weight_map");
  if (map == nullptr || map->kind != ConfigNode::Kind::mapping) {
    reject("{}: has no weight_map of tensors to files; copy it again", index.string());
  }
  return std::move(map->children);
}

}  // namespace

HfWeightFiles::HfWeightFiles(const fs::path& folder) {
  const std::string index = kIndexFile;
  std::error_code unreachable;
  const auto has = [&](const std::string& name) { return fs::exists(folder / name, unreachable); };
  if (has(kHfWeightsFile)) {
    open(folder / kHfWeightsFile);
  } else if (has(index)) {
    open_indexed(folder / index);
  } else if (has("pytorch_model.bin") || has("pytorch_model.bin.index.json")) {
    reject(
        "{} has its weights only as pytorch_model.bin, a Python pickle; download its safetensors, or convert it in "
        "Python with transformers.AutoModelForCausalLM.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string());
  } else {
    reject("{} has neither {} nor {}; download the model's weights into it", folder.string(), kHfWeightsFile, index);
  }
}

const HfWeightFiles::Stored* HfWeightFiles::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void HfWeightFiles::open(const fs::path& path) {
  const SafetensorsReader& file = *files_.emplace_back(std::make_unique<SafetensorsReader>(path));
  for (const auto& [name, entry] : file.entries()) {
    const auto [place, is_new] = tensors_.try_emplace(name, Stored{&file, &entry});
    if (is_new) continue;
    reject("{} and {} both hold {}; they are from different saves, so copy the folder again",
           place->second.file->file().path().string(), path.string(), name);
  }
}

void HfWeightFiles::open_indexed(const fs::path& index) {
  std::set<std::string> opened;
  for (const ConfigNode& entry : read_index(index)) {
    const std::string& file = entry.text;
    if (!file.ends_with(".safetensors") || !is_file_name(file)) {
      reject("{}: {} is said to be in \"{}\"; name a .safetensors file in the same folder", index.string(), entry.key,
             file.c_str());
    }
    if (opened.insert(file).second) open(index.parent_path() / file);
    const Stored* stored = find(entry.key);
    if (stored == nullptr || stored->file->file().path().filename() != file) {
      reject("{}: {} is said to be in {}, which lacks it; copy the folder again", index.string(), entry.key, file);
    }
  }
}

std::set<std::string> hf_tensor_names(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code unreachable;
  if (fs::exists(folder / kHfWeightsFile, unreachable)) {
    const SafetensorsReader file(folder / kHfWeightsFile);
    for (const auto& [name, entry] : file.entries()) names.insert(name);
  } else if (fs::exists(folder / kIndexFile, unreachable)) {
    for (const ConfigNode& entry : read_index(folder / kIndexFile)) names.insert(entry.key);
  }
  return names;
}

}  // namespace lathe

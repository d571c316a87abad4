#include "runtime/cuda/fast_paths/choice_folder.h"

#include <nlohmann/json.hpp>
#include <random>

#include "runtime/base/require.h"
#include "runtime/io/file.h"

namespace lathe::cuda {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kFile = "choice.json";

Json describe(const Choice& question, const std::string& card) {
  return {{"card", card}, {"work", question.work}, {"ways", question.ways}};
}

}  // namespace

fs::path ChoiceFolder::entry_for(const Choice& question) const {
  const std::string text = describe(question, card_).dump();
  Checksum name;
  name.update(text.data(), std::ssize(text));
  return path_ / name.hex();
}

std::optional<Choice> ChoiceFolder::find(const Choice& question) const {
  const fs::path file = entry_for(question) / kFile;
  if (!fs::exists(file)) return std::nullopt;
  Choice choice = question;
  try {
    const Json stored = Json::parse(read_file(file, 1 << 16));
    stored.at("seconds").get_to(choice.seconds);
    stored.at("chosen").get_to(choice.chosen);
  } catch (const Json::exception&) {
    choice.chosen = -1;
  }
  if (choice.seconds.size() != choice.ways.size() || choice.chosen < 0 || choice.chosen >= std::ssize(choice.ways)) {
    reject("{} is damaged; delete its folder to have that kernel chosen again, which may round differently",
           file.string());
  }
  return choice;
}

Choice ChoiceFolder::offer(const Choice& choice) const {
  Json record = describe(choice, card_);
  record["seconds"] = choice.seconds;
  record["chosen"] = choice.chosen;
  const fs::path entry = entry_for(choice);
  const fs::path draft = fmt::format("{}.{:08x}.tmp", entry.string(), std::random_device()());
  try {
    fs::create_directories(draft);
    write_file_atomically(draft / kFile, record.dump(1) + "\n");
    publish(draft, entry);
    return choice;
  } catch (const std::runtime_error&) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    if (const std::optional<Choice> earlier = find(choice)) return *earlier;
    throw;
  }
}

}  // namespace lathe::cuda

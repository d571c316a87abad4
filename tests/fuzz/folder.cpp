#include "tests/fuzz/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <fstream>

#include "runtime/io/file.h"

namespace lathe::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "\n=== ";

bool is_plain(std::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '=' || c == '.' || c == '/';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '/' && name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, is_allowed);
}

std::string checksum_of(std::string_view bytes) {
  Checksum checksum;
  checksum.update(bytes.data(), std::ssize(bytes));
  return checksum.hex();
}

std::string whole_safetensors(const std::string& header) {
  constexpr size_t kMostData = 1 << 20;
  size_t data = 0;
  for (size_t at = header.find("offsets"); at != std::string::npos; at = header.find("offsets", at + 1)) {
    const size_t second = std::min(header.find_first_not_of(", ", header.find(',', at)), header.size());
    size_t end = 0;
    std::from_chars(header.data() + second, header.data() + header.size(), end);
    if (end <= kMostData) data = std::max(data, end);
  }
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data, '\0');
}

void expand_shorthands(Files& files) {
  for (auto& [name, content] : files) {
    if (name.ends_with(".safetensors") && content.starts_with('{')) content = whole_safetensors(content);
  }
  if (!files.contains("manifest.json")) return;
  std::string& manifest = files["manifest.json"];
  for (const auto& [name, content] : files) {
    const size_t at = manifest.find("@" + name + "@");
    if (at == std::string::npos) continue;
    manifest.replace(at, name.size() + 2,
                     fmt::format(R"({{"bytes":{},"xxh3":"{}"}})", content.size(), checksum_of(content)));
  }
  const auto checksum = files.find("manifest.xxh3");
  if (checksum != files.end() && checksum->second.empty()) checksum->second = checksum_of(manifest) + "\n";
}

}  // namespace

std::string pack(const Files& files) {
  std::string input;
  for (const auto& [name, content] : files) input += fmt::format("{}{}\n{}", kMark, name, content);
  return input.erase(0, 1);
}

Files unpack(std::string_view input) {
  constexpr size_t kMostFiles = 64;
  const std::string text = fmt::format("\n{}", input);
  Files files;
  for (size_t at = text.find(kMark); at != std::string::npos && files.size() < kMostFiles;) {
    const size_t begin = at + kMark.size();
    at = text.find(kMark, begin);
    const std::string_view file = std::string_view(text).substr(begin, at - begin);
    const std::string_view name = file.substr(0, file.find('\n'));
    if (is_plain(name)) files.emplace(name, file.substr(std::min(name.size() + 1, file.size())));
  }
  return files;
}

Sandbox::Sandbox(Files files) {
  expand_shorthands(files);
  fs::create_directory(parent_ / "folder");
  fs::current_path(parent_ / "folder");
  for (const auto& [name, content] : files) {
    std::error_code ignored;  // one name may be in the way of another
    fs::create_directories(fs::path(name).parent_path(), ignored);
    std::ofstream(name, std::ios::binary) << content;
  }
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  fs::current_path(earlier_, ignored);
}

bool Sandbox::has_leaked() const { return std::distance(fs::directory_iterator(parent_.path()), {}) != 1; }

}  // namespace lathe::fuzz

// to_yaml: a run's stored configuration must read back as the one that ran.
#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/base/encoding.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Kind = ConfigNode::Kind;

// Within quotes, yaml-cpp writes U+FFFD for what is not UTF-8 and for Unicode's noncharacters, but a path may have
// either. So such a byte passes through it as this character for private use, plus the byte's low six bits.
constexpr std::array<std::string_view, 2> kStandIns = {"\xf4\x8f\xba", "\xf4\x8f\xbb"};  // for 0x80 on, and 0xc0 on

bool starts_with_stand_in(std::string_view text) {
  return text.starts_with(kStandIns[0]) || text.starts_with(kStandIns[1]);
}

// The bytes of the first character, or 0 if yaml-cpp might change it or it could be taken for a stand-in.
size_t safe_character_bytes(std::string_view text) {
  const auto bytes = static_cast<size_t>(std::max(1, std::countl_one(static_cast<uint8_t>(text[0]))));
  const std::string_view character = text.substr(0, bytes);
  const bool is_noncharacter =
      character.ends_with("\xbf\xbe") || character.ends_with("\xbf\xbf") || character.starts_with("\xef\xb7");
  return valid_utf8_prefix(character) < bytes || is_noncharacter || starts_with_stand_in(character) ? 0 : bytes;
}

std::string with_stand_ins(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t safe = safe_character_bytes(text);
    if (safe > 0) result += text.substr(0, safe);
    if (safe == 0) result.append(kStandIns[(text[0] >> 6) & 1]).push_back(static_cast<char>(text[0] & 0xbf));
    text.remove_prefix(std::max<size_t>(safe, 1));
  }
  return result;
}

std::string without_stand_ins(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const bool stands_in = starts_with_stand_in(text);
    result += stands_in ? static_cast<char>(text[3] | (text.starts_with(kStandIns[1]) ? 0x40 : 0)) : text[0];
    text.remove_prefix(stands_in ? 4 : 1);
  }
  return result;
}

// yaml-cpp would leave these bare, and they would read back as a line break, a document's marker or a byte-order mark.
bool needs_quotes(std::string_view text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  return text.find('\r') != std::string_view::npos || word == "---" || word == "..." || text.starts_with("\xff\xfe") ||
         text.starts_with("\xfe\xff");
}

YAML::Emitter& emit_text(YAML::Emitter& out, std::string_view text) {
  if (needs_quotes(text)) out << YAML::DoubleQuoted;
  return out << with_stand_ins(text);
}

// A key that is written with more than 1,024 characters must follow "? ", and a byte takes up to four.
YAML::Emitter& emit_key(YAML::Emitter& out, std::string_view key) {
  constexpr size_t kMaxBareKeyBytes = 255;
  out << YAML::Key;
  if (key.size() <= kMaxBareKeyBytes) return emit_text(out, key) << YAML::Value;
  emit_text(out << YAML::LongKey << YAML::Newline, key);  // yaml-cpp leaves out the space in a flow mapping
  out.SetMapFormat(YAML::Auto);                           // and may keep LongKey for the keys that follow
  return out << YAML::Value;
}

void emit(YAML::Emitter& out, const ConfigNode& node) {
  if (node.kind == Kind::null) {
    out << YAML::Null;
  } else if (node.kind == Kind::scalar) {
    emit_text(out, node.text);
  } else if (node.kind == Kind::list) {
    if (node.children.empty() || node.children[0].kind != Kind::mapping) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const ConfigNode& item : node.children) emit(out, item);
    out << YAML::EndSeq;
  } else {
    if (node.children.empty()) out << YAML::Flow;
    out << YAML::BeginMap;
    for (const ConfigNode& entry : node.children) emit(emit_key(out, entry.key), entry);
    out << YAML::EndMap;
  }
}

}  // namespace

std::string to_yaml(const ConfigNode& node, bool one_line) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  if (one_line) {
    out.SetMapFormat(YAML::Flow);
    out.SetSeqFormat(YAML::Flow);
  }
  emit(out, node);
  return without_stand_ins(out.c_str()) + (one_line ? "" : "\n");
}

}  // namespace lathe

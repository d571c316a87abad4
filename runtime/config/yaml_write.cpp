// to_yaml: a run's stored configuration must read back as the one that ran.
#include <yaml-cpp/emitter.h>

#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Kind = ConfigNode::Kind;

// yaml-cpp would leave these without quotes, and they would read back as a line break or a document marker.
bool needs_quotes(std::string_view text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  return text.find('\r') != std::string_view::npos || word == "---" || word == "...";
}

// Within quotes, yaml-cpp replaces invalid UTF-8 by U+FFFD. A path would then name another file.
YAML::Emitter& emit_text(YAML::Emitter& out, const std::string& text) {
  const auto has_replacement = [](std::string_view part) { return part.find("\ufffd") != std::string_view::npos; };
  const size_t before = out.size();
  if (needs_quotes(text)) out << YAML::DoubleQuoted;
  out << text;
  if (has_replacement(out.c_str() + before) && !has_replacement(text)) {
    reject("'{}' is not UTF-8, so a YAML file cannot hold it; give the file a UTF-8 name", text);
  }
  return out;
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
    for (const ConfigNode& entry : node.children) emit(emit_text(out << YAML::Key, entry.key) << YAML::Value, entry);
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
  return std::string(out.c_str()) + (one_line ? "" : "\n");
}

}  // namespace lathe

#include "model/hugging_face/json_file.h"

#include <nlohmann/json.hpp>

#include "runtime/base/require.h"
#include "runtime/io/file.h"
#include "runtime/io/json_limits.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxBytes = 32 << 20;  // the index of a model with 70,000 tensors has 7 MB
constexpr JsonLimits kLimits{.values = 1'000'000};

ConfigNode to_node(const Json& json, const std::string& origin) {
  ConfigNode node{.origin = origin};
  if (json.is_structured()) {
    node.kind = json.is_object() ? ConfigNode::Kind::mapping : ConfigNode::Kind::list;
    for (const auto& item : json.items()) node.children.emplace_back(to_node(item.value(), origin)).key = item.key();
  } else if (!json.is_null()) {
    node.kind = ConfigNode::Kind::scalar;
    node.text = json.is_string() ? json.get<std::string>() : json.dump();
  }
  return node;
}

}  // namespace

ConfigNode read_json_object(const std::filesystem::path& path) {
  const std::string text = read_file(path, kMaxBytes);
  if (const std::string excess = json_excess(text, kLimits); !excess.empty()) {
    reject("{}: is {}; check that it is the right file", path.string(), excess);
  }
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // after a code in brackets
    reject("{}: not valid JSON: {}; correct it, or copy it again", path.string(),
           cause.substr(cause.find(' ') + 1, 200));
  }
  if (!json.is_object()) reject("{}: is not a JSON object; check that it is the right file", path.string());
  return to_node(json, path.string());
}

}  // namespace lathe

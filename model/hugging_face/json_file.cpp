#include "model/hugging_face/json_file.h"

#include "runtime/base/require.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxBytes = 32 << 20;  // the index of a model with 70,000 tensors has 7 MB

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
  Json json;
  try {
    json = parse_json(text);
  } catch (const InputError& error) {
    reject("{}: {}; correct it, or copy it again", path.string(), error.what());
  }
  if (!json.is_object()) reject("{}: is not a JSON object; check that it is the right file", path.string());
  return to_node(json, path.string());
}

}  // namespace lathe

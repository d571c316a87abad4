#include "dist/checkpoint/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/read_error.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "lathe-checkpoint";
constexpr const char* kManifestFile = "manifest.json";
constexpr const char* kChecksumFile = "manifest.xxh3";
constexpr int64_t kMaxManifestBytes = 1 << 30;
constexpr int64_t kMaxCount = int64_t{1} << 62;

std::string checksum_line(const std::string& text) {
  Checksum checksum;
  checksum.update(text.data(), std::ssize(text));
  return checksum.hex() + "\n";
}

Json describe_tensor(const StoredTensor& tensor) {
  Json pieces = Json::array();
  for (const StoredPiece& piece : tensor.pieces) {
    pieces.push_back({{"file", piece.file}, {"key", piece.key}, {"first", piece.first}, {"count", piece.count}});
  }
  const std::vector<int64_t> shape(tensor.shape.begin(), tensor.shape.end());
  return {{"dtype", name_of(tensor.dtype)}, {"shape", shape}, {"pieces", pieces}};
}

int64_t parse_count(const Json& number) {
  if (!number.is_number_unsigned() || number.get<uint64_t>() > kMaxCount) reject("a count is not a whole number");
  return number.get<int64_t>();
}

DType parse_dtype(const std::string& name) {
  for (const DType type : {DType::f32, DType::bf16, DType::i32, DType::u8}) {
    if (name == name_of(type)) return type;
  }
  reject("'{}' is not an element type", name);
}

Shape parse_shape(const Json& sizes) {
  Shape shape;
  for (const Json& entry : sizes) {
    const int64_t size = parse_count(entry);
    if (shape.dims() == kMaxDims || (size > 0 && shape.numel() > kMaxCount / size)) reject("a shape is too large");
    shape.push_back(size);
  }
  return shape;
}

StoredTensor parse_tensor(const Json& json) {
  StoredTensor tensor{parse_dtype(json.at("dtype")), parse_shape(json.at("shape")), {}};
  for (const Json& piece : json.at("pieces")) {
    tensor.pieces.push_back(
        {piece.at("file"), piece.at("key"), parse_count(piece.at("first")), parse_count(piece.at("count"))});
  }
  return tensor;
}

Manifest parse_manifest(const Json& json) {
  Manifest manifest;
  manifest.position = {parse_count(json.at("step")), parse_count(json.at("samples")), parse_count(json.at("tokens")),
                       parse_count(json.at("skipped_in_a_row"))};
  if (json.contains("sources")) {
    manifest.position.first_step_tokens = parse_count(json.at("first_step_tokens"));
    for (const auto& [key, source] : json.at("sources").items()) {
      manifest.position.sources[key] = {parse_count(source.at("tokens")), parse_count(source.at("earlier_samples")),
                                        source.at("shuffled_as")};
    }
  }
  if (json.contains("optimizer_from_step")) {
    manifest.position.optimizer_from_step = parse_count(json.at("optimizer_from_step"));
    manifest.position.optimizer_from_tokens = parse_count(json.at("optimizer_from_tokens"));
  }
  manifest.optimizer_steps = parse_count(json.at("optimizer_steps"));
  json.at("data_checksums").get_to(manifest.data_checksums);
  for (const auto& [name, file] : json.at("files").items()) {
    if (!is_file_name(name)) reject("{} is not the name of a file in this folder", Json(name).dump());
    manifest.files[name] = {parse_count(file.at("bytes")), file.at("xxh3")};
  }
  for (const auto& [name, entry] : json.at("params").items()) {
    StoredParam& param = manifest.params[name];
    param.weights = parse_tensor(entry.at("weights"));
    param.rule = entry.at("rule").get<std::string>();
    for (const auto& [slot, tensor] : entry.at("state").items()) param.state[slot] = parse_tensor(tensor);
  }
  return manifest;
}

Json describe_manifest(const Manifest& manifest) {
  Json json = {{"format", kFormat},
               {"version", kCheckpointVersion},
               {"step", manifest.position.step},
               {"samples", manifest.position.samples},
               {"tokens", manifest.position.tokens},
               {"skipped_in_a_row", manifest.position.skipped_in_a_row},
               {"first_step_tokens", manifest.position.first_step_tokens},
               {"sources", Json::object()},
               {"optimizer_steps", manifest.optimizer_steps},
               {"data_checksums", manifest.data_checksums},
               {"files", Json::object()},
               {"params", Json::object()}};
  if (manifest.position.optimizer_from_step > 0) {
    json["optimizer_from_step"] = manifest.position.optimizer_from_step;
    json["optimizer_from_tokens"] = manifest.position.optimizer_from_tokens;
  }
  for (const auto& [key, source] : manifest.position.sources) {
    json["sources"][key] = {
        {"tokens", source.tokens}, {"earlier_samples", source.earlier_samples}, {"shuffled_as", source.shuffled_as}};
  }
  for (const auto& [name, file] : manifest.files) {
    json["files"][name] = {{"bytes", file.bytes}, {"xxh3", file.checksum}};
  }
  for (const auto& [name, param] : manifest.params) {
    Json state = Json::object();
    for (const auto& [slot, tensor] : param.state) state[slot] = describe_tensor(tensor);
    json["params"][name] = {{"weights", describe_tensor(param.weights)}, {"rule", param.rule}, {"state", state}};
  }
  return json;
}

void check_pieces(const StoredTensor& tensor, const std::string& param, const Manifest& manifest) {
  int64_t covered = 0;
  for (const StoredPiece& piece : tensor.pieces) {
    if (!manifest.files.contains(piece.file)) reject("{} is said to be in {}, an unlisted file", param, piece.file);
    if (piece.first != covered || piece.count > tensor.shape.numel() - covered) {
      reject("the pieces of {} do not fit together", param);
    }
    covered += piece.count;
  }
  if (covered != tensor.shape.numel()) reject("the pieces of {} do not cover it", param);
}

Manifest checked(Manifest manifest) {
  for (const auto& [name, param] : manifest.params) {
    check_pieces(param.weights, name, manifest);
    for (const auto& [slot, tensor] : param.state) check_pieces(tensor, name, manifest);
  }
  return manifest;
}

void add_pieces(StoredTensor& whole, const StoredTensor& part) {
  whole.dtype = part.dtype;
  whole.shape = part.shape;
  for (const StoredPiece& piece : part.pieces) {
    whole.pieces.insert(std::ranges::upper_bound(whole.pieces, piece.first, {}, &StoredPiece::first), piece);
  }
}

}  // namespace

std::string encode_manifest_part(const Manifest& part) { return describe_manifest(part).dump(); }

Manifest join_manifest_parts(const std::vector<std::string>& parts) {
  Manifest whole = parse_manifest(Json::parse(parts.front()));
  whole.params.clear();
  for (const std::string& text : parts) {
    Manifest part = parse_manifest(Json::parse(text));
    whole.files.merge(part.files);
    for (const auto& [name, param] : part.params) {
      StoredParam& joined = whole.params[name];
      joined.rule = param.rule;
      add_pieces(joined.weights, param.weights);
      for (const auto& [slot, tensor] : param.state) add_pieces(joined.state[slot], tensor);
    }
  }
  return checked(std::move(whole));
}

void write_manifest(const std::filesystem::path& folder, const Manifest& manifest) {
  const std::string text = describe_manifest(manifest).dump(1) + "\n";
  write_file_atomically(folder / kManifestFile, text);
  write_file_atomically(folder / kChecksumFile, checksum_line(text));
}

Manifest read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestFile;
  const std::string text = read_file(path, kMaxManifestBytes);
  try {
    // The checksum comes first, so that a damaged version number does not look like a newer format. A newer format may
    // have no checksum file.
    std::error_code error;  // read_file reports it
    const bool has_checksum = std::filesystem::exists(folder / kChecksumFile, error) || error;
    if (has_checksum && read_file(folder / kChecksumFile, 64) != checksum_line(text)) {
      reject("it does not match its checksum");
    }
    const Json json = Json::parse(text);
    if (json.at("format").get<std::string>() != kFormat) reject("it is not a lathe checkpoint's manifest");
    const int64_t version = parse_count(json.at("version"));
    if (version > kCheckpointVersion) {
      throw NewerCheckpoint(fmt::format("{} has format version {}, and this lathe reads up to {}; use a newer lathe",
                                        folder.string(), version, kCheckpointVersion));
    }
    if (!has_checksum) reject("its checksum, {}, is missing", kChecksumFile);
    return checked(parse_manifest(json));
  } catch (const NewerCheckpoint&) {
    throw;
  } catch (const ReadError&) {
    throw;
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  } catch (const Json::exception& error) {
    reject("{} is malformed: {}", path.string(), error.what());
  }
}

}  // namespace lathe

#include "runtime/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/io/json.h"

namespace lathe {
namespace {

static_assert(std::endian::native == std::endian::little, "lathe's file formats are little-endian");

using Json = nlohmann::json;

constexpr std::array<std::string_view, 4> kTypeNames{"F32", "BF16", "I32", "U8"};  // in the order of DType
constexpr const char* kMetadataKey = "__metadata__";
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kTransferBytes = 4 << 20;

// Bytes per element, or 0 for a type that the format lacks or packs into less than a byte.
int64_t size_of_type(std::string_view type) {
  if (type == "BOOL" || type == "U8" || type == "I8" || type.starts_with("F8_")) return 1;
  if (type == "F16" || type == "BF16" || type == "U16" || type == "I16") return 2;
  if (type == "F32" || type == "U32" || type == "I32") return 4;
  return type == "F64" || type == "U64" || type == "I64" || type == "C64" ? 8 : 0;
}

// An fp16 has 5 bits of exponent, biased by 15, and 10 of fraction.
float widen_fp16(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1fU;
  const uint32_t fraction = bits & 0x3ffU;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24f
                                   : float_from_bits((wide_exponent << 23) | (fraction << 13));
  return (bits & 0x8000U) != 0 ? -size : size;
}

[[noreturn]] void reject_type(const InputFile& file, const std::string& name, const std::string& type, size_t dims) {
  reject("{}: tensor {} is {} with {} dimensions; convert it to F32, BF16, I32 or U8 with at most {}",
         file.path().string(), name, type, dims, kMaxDims);
}

[[noreturn]] void reject_file(const InputFile& file, const std::string& problem) {
  reject("{}: {}; it is damaged or not a safetensors file, so copy or make it again", file.path().string(), problem);
}

// Returns the header, and the offset at which the tensors start.
std::pair<Json, int64_t> read_header(const InputFile& file) {
  if (file.size() < kLengthBytes) reject_file(file, fmt::format("{} bytes cannot hold a header", file.size()));
  uint64_t length = 0;
  file.read(&length, 0, kLengthBytes);
  if (length > static_cast<uint64_t>(std::min(kMaxHeaderBytes, file.size() - kLengthBytes))) {
    reject_file(file, fmt::format("the header claims {} bytes in a file of {}", length, file.size()));
  }
  std::string text(length, '\0');
  file.read(text.data(), kLengthBytes, std::ssize(text));
  Json header;
  try {
    header = parse_json(text);
  } catch (const InputError& error) {
    reject_file(file, fmt::format("the header is {}", error.what()));
  }
  if (!header.is_object()) reject_file(file, "the header is not a JSON object");
  return {std::move(header), kLengthBytes + std::ssize(text)};
}

bool is_list_of_sizes(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(), [](const Json& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
         });
}

SafetensorsReader::Entry parse_entry(const InputFile& file, const std::string& name, const Json& json, int64_t start) {
  const auto field = [&](const char* key) { return json.is_object() ? json.value(key, Json()) : Json(); };
  const Json type = field("dtype");
  const Json shape = field("shape");
  const Json offsets = field("data_offsets");
  if (!type.is_string() || !is_list_of_sizes(shape) || !is_list_of_sizes(offsets) || offsets.size() != 2) {
    reject_file(file, fmt::format("tensor {} lacks a valid dtype, shape or data_offsets", name));
  }
  SafetensorsReader::Entry entry{.type = type.get<std::string>(), .shape = {}, .offset = 0, .bytes = 0};
  int64_t bytes = size_of_type(entry.type);
  if (bytes == 0 || shape.size() > kMaxDims) reject_type(file, name, entry.type, shape.size());
  for (const Json& size : shape) {
    entry.shape.push_back(size.get<int64_t>());
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(1, entry.shape[-1]), &bytes)) {
      reject_file(file, fmt::format("tensor {} has an impossible shape", name));
    }
  }
  entry.bytes = entry.shape.numel() * size_of_type(entry.type);
  const auto begin = offsets[0].get<int64_t>();
  const auto end = offsets[1].get<int64_t>();
  if (end - begin != entry.bytes) {
    reject_file(file, fmt::format("tensor {} of shape {} needs {} bytes but is given {}", name, to_string(entry.shape),
                                  entry.bytes, end - begin));
  }
  if (end > file.size() - start) {
    reject_file(file, fmt::format("tensor {} ends at byte {} of the data, but the file holds only {}", name, end,
                                  file.size() - start));
  }
  entry.offset = start + begin;
  return entry;
}

// The tensors must fill the rest of the file exactly, so that they cannot claim more memory than it holds.
void require_no_gaps(const InputFile& file, const std::map<std::string, SafetensorsReader::Entry>& entries,
                     int64_t start) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(entries.size());
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.offset, entry.bytes);
  std::sort(ranges.begin(), ranges.end());
  for (const auto& [offset, bytes] : ranges) {
    if (offset != start) reject_file(file, fmt::format("tensors overlap or leave a gap at byte {}", start));
    start += bytes;
  }
  if (start != file.size()) reject_file(file, fmt::format("{} bytes follow the last tensor", file.size() - start));
}

}  // namespace

FileDigest stream_safetensors(const std::filesystem::path& path, const std::vector<TensorHeading>& headings,
                              const Metadata& metadata, FunctionRef<void(size_t, OutputFile&)> write_bytes) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const auto& [name, dtype, shape] : headings) {
    LATHE_REQUIRE(name != kMetadataKey && !header.contains(name), "safetensors: {} must have a name of its own", name);
    const int64_t end = offset + shape.numel() * size_of(dtype);
    header[name] = {{"dtype", kTypeNames.at(static_cast<size_t>(dtype))},
                    {"shape", std::vector<int64_t>(shape.begin(), shape.end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');

  OutputFile file(path);
  const int64_t length = std::ssize(text);
  file.write(&length, kLengthBytes);
  file.write(text.data(), length);
  for (size_t i = 0; i < headings.size(); ++i) write_bytes(i, file);
  FileDigest digest = file.finish();
  LATHE_REQUIRE(digest.bytes == kLengthBytes + length + offset, "safetensors: the bytes do not match their headings");
  return digest;
}

FileDigest write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                             const Metadata& metadata) {
  // Wider types first, so that every tensor is aligned for readers that map the file.
  std::vector<NamedTensor> ordered = tensors;
  std::stable_sort(ordered.begin(), ordered.end(), [](const NamedTensor& a, const NamedTensor& b) {
    return size_of(a.tensor.dtype()) > size_of(b.tensor.dtype());
  });
  std::vector<TensorHeading> headings;
  int64_t largest = 0;
  for (const auto& [name, tensor] : ordered) {
    LATHE_REQUIRE(tensor && tensor.is_contiguous(), "write_safetensors: {} must be contiguous", name);
    headings.push_back({name, tensor.dtype(), tensor.shape()});
    largest = std::max(largest, tensor.bytes());
  }
  std::vector<std::byte> buffer(std::min(largest, kTransferBytes));
  return stream_safetensors(path, headings, metadata, [&](size_t i, OutputFile& file) {
    const Tensor& tensor = ordered[i].tensor;
    for (int64_t done = 0; done < tensor.bytes(); done += kTransferBytes) {
      const int64_t bytes = std::min(kTransferBytes, tensor.bytes() - done);
      tensor.device().download(buffer.data(), tensor.data<std::byte>() + done, bytes);
      file.write(buffer.data(), bytes);
    }
  });
}

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path) : file_(path) {
  const auto [header, start] = read_header(file_);
  for (const auto& [name, json] : header.items()) {
    if (name != kMetadataKey) {
      entries_.emplace(name, parse_entry(file_, name, json, start));
      continue;
    }
    if (json.is_null()) continue;  // as MLX writes it
    if (!json.is_object() || !std::all_of(json.begin(), json.end(), [](const Json& v) { return v.is_string(); })) {
      reject_file(file_, "the metadata is not a mapping of strings");
    }
    metadata_ = json.get<Metadata>();
  }
  require_no_gaps(file_, entries_, start);
}

void SafetensorsReader::read_floats(const Entry& entry, int64_t first, std::span<float> values) const {
  const int64_t count = std::ssize(values);
  LATHE_REQUIRE(entry.widens_to_float() && first >= 0 && first <= entry.shape.numel() - count,
                "read_floats: {} {} has no floats {} to {}", entry.type, to_string(entry.shape), first, first + count);
  if (entry.type == "F32") return file_.read(values.data(), entry.offset + 4 * first, 4 * count);
  std::vector<uint16_t> halves(count);
  file_.read(halves.data(), entry.offset + 2 * first, 2 * count);
  if (entry.type == "F16") {
    std::ranges::transform(halves, values.begin(), widen_fp16);
  } else {
    std::ranges::transform(halves, values.begin(), [](uint16_t bits) { return to_float(BFloat16{bits}); });
  }
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : reader_(path) {
  for (const auto& [name, entry] : reader_.entries()) {
    const auto* known = std::find(kTypeNames.begin(), kTypeNames.end(), entry.type);
    if (known == kTypeNames.end()) reject_type(reader_.file(), name, entry.type, entry.shape.dims());
    entries_.emplace(name, Entry{static_cast<DType>(known - kTypeNames.begin()), entry.shape, entry.offset});
  }
}

const SafetensorsFile::Entry& SafetensorsFile::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) reject("{}: holds no tensor named {}", reader_.file().path().string(), name);
  return found->second;
}

Tensor SafetensorsFile::read(const std::string& name, Device& device) const {
  Tensor tensor = Tensor::empty(device, entry(name).shape, entry(name).dtype);
  read_into(tensor, name);
  return tensor;
}

void SafetensorsFile::read_into(const Tensor& destination, const std::string& name, int64_t first) const {
  const Entry& source = entry(name);
  LATHE_REQUIRE(destination.is_contiguous(), "read_into: the destination of {} must be contiguous", name);
  if (source.dtype != destination.dtype() || first < 0 || first > source.shape.numel() - destination.numel()) {
    reject("{}: tensor {} is {} {}, which cannot fill {} from element {}", reader_.file().path().string(), name,
           name_of(source.dtype), to_string(source.shape), describe(destination), first);
  }
  const int64_t offset = source.offset + first * size_of(source.dtype);
  std::vector<std::byte> buffer(std::min(destination.bytes(), kTransferBytes));
  for (int64_t done = 0; done < destination.bytes(); done += kTransferBytes) {
    const int64_t bytes = std::min(kTransferBytes, destination.bytes() - done);
    reader_.file().read(buffer.data(), offset + done, bytes);
    destination.device().upload(destination.data<std::byte>() + done, buffer.data(), bytes);
  }
}

}  // namespace lathe

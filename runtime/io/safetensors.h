// The safetensors format: an 8-byte little-endian length, a JSON header of that length, then the raw tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"
#include "runtime/io/file.h"
#include "runtime/tensor.h"

namespace lathe {

using Metadata = std::map<std::string, std::string>;

// Streams contiguous tensors from any device into a new file, a few megabytes at a time, and syncs it to disk.
FileDigest write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                             const Metadata& metadata = {});

struct TensorHeading {
  std::string name;
  DType dtype;
  Shape shape;
};

// The same for tensors that are never all in memory: `write_bytes(i, file)` appends tensor i, for each i in turn.
FileDigest stream_safetensors(const std::filesystem::path& path, const std::vector<TensorHeading>& headings,
                              const Metadata& metadata, FunctionRef<void(size_t, OutputFile&)> write_bytes);

// A file from any program, so its tensors may have types that lathe's do not. Reads and checks the header, and then
// elements on request. A malformed file is an InputError. Sizes are checked before memory is allocated.
class SafetensorsReader {
 public:
  struct Entry {
    std::string type;  // as the format names it: "F16", "BOOL"
    Shape shape;
    int64_t offset;  // of the first byte, in the file
    int64_t bytes;

    bool widens_to_float() const { return type == "F32" || type == "BF16" || type == "F16"; }
  };

  explicit SafetensorsReader(const std::filesystem::path& path);

  const InputFile& file() const { return file_; }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // The elements [first, first + values.size()) of one of entries() of type F32, BF16 or F16.
  void read_floats(const Entry& entry, int64_t first, std::span<float> values) const;

 private:
  InputFile file_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

// A file whose tensors all have one of lathe's types, and are read as they are. Any other is an InputError.
class SafetensorsFile {
 public:
  struct Entry {
    DType dtype;
    Shape shape;
    int64_t offset;  // of the first byte, in the file
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  const Metadata& metadata() const { return reader_.metadata(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  // Throws InputError if the file has no such tensor.
  const Entry& entry(const std::string& name) const;

  Tensor read(const std::string& name, Device& device) const;
  // Fills a contiguous tensor of the entry's type from its elements [first, first + destination.numel()).
  void read_into(const Tensor& destination, const std::string& name, int64_t first = 0) const;

 private:
  SafetensorsReader reader_;
  std::map<std::string, Entry> entries_;
};

}  // namespace lathe

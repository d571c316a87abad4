// manifest.json: what a checkpoint holds and where. It lists whole tensors, and for each its *pieces*: the shards
// that the ranks saved. A reader therefore need not be sharded like the writer.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/dtype.h"
#include "runtime/io/file.h"
#include "runtime/shape.h"

namespace lathe {

inline constexpr int64_t kCheckpointVersion = 1;

// The format is newer than this lathe. The checkpoint may be intact, so it must not be skipped as damaged.
class NewerCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// One source of a run's training data.
struct SourcePlace {
  int64_t tokens = 0;           // in the whole source
  int64_t earlier_samples = 0;  // read before it joined the current data mixture
  std::string shuffled_as{};    // its name when it was first read, which seeds its order; empty if used alone

  bool operator==(const SourcePlace&) const = default;
};

// How far a run has come. With the configuration this fixes the schedule, the data order and all random numbers.
struct RunPosition {
  int64_t step = 0;
  int64_t samples = 0;  // read so far, in the current order of the data
  int64_t tokens = 0;
  int64_t skipped_in_a_row = 0;  // steps just before this point whose gradients were not finite
  // Older checkpoints lack these.
  int64_t first_step_tokens = 0;
  std::map<std::string, SourcePlace> sources{};  // by configuration key
  // The step and tokens after which the optimizer began. They are 0 unless a branch changed it.
  int64_t optimizer_from_step = 0;
  int64_t optimizer_from_tokens = 0;

  bool operator==(const RunPosition&) const = default;
};

// Elements [first, first + count) of a tensor in row-major order, stored as `key` in a safetensors file.
struct StoredPiece {
  std::string file;
  std::string key;
  int64_t first = 0;
  int64_t count = 0;
};

struct StoredTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<StoredPiece> pieces;  // in order, without gap or overlap
};

struct StoredParam {
  StoredTensor weights;
  std::string rule;                           // the rule that the state belongs to; empty for a frozen parameter
  std::map<std::string, StoredTensor> state;  // by slot
};

struct Manifest {
  RunPosition position;
  int64_t optimizer_steps = 0;
  std::map<std::string, std::string> data_checksums;  // by configuration key
  std::map<std::string, FileDigest> files;
  std::map<std::string, StoredParam> params;
};

// Writes manifest.json and its checksum into the folder.
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

// Each rank lists its own files and pieces in a partial manifest, and sends that as JSON. Joining them throws unless
// the pieces cover each tensor exactly.
std::string encode_manifest_part(const Manifest& part);
Manifest join_manifest_parts(const std::vector<std::string>& parts);

// Throws NewerCheckpoint, ReadError, or InputError for a manifest that is damaged, inconsistent, or names a file
// elsewhere.
Manifest read_manifest(const std::filesystem::path& folder);

}  // namespace lathe

// Which of lathe's parameters each of transformers' tensors holds. Import and export both follow this one mapping.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "model/hugging_face/family.h"
#include "runtime/base/function_ref.h"
#include "runtime/base/require.h"
#include "runtime/registry.h"

namespace lathe {

inline constexpr const char* kHfHead = "lm_head.weight";

// The tensors are sound, but are not those of the configured model.
class HfMismatch : public InputError {
 public:
  template <class... Args>
  explicit HfMismatch(fmt::format_string<Args...> message, Args&&... args)
      : InputError(fmt::format(message, std::forward<Args>(args)...)) {}
};

// Here a head's rotary rows come first, and row i turns with i + rotary / 2. DeepSeek and Llama 4 put them last, and
// may interleave them, so that adjacent rows turn together.
struct HfHeadOrder {
  int64_t rows = 1;
  int64_t rotary = 0;  // 0: the order is ours
  bool is_interleaved = false;

  int64_t place_of(int64_t row) const {
    if (row >= rotary) return row - rotary;
    const int64_t pairs = rotary / 2;
    return rows - rotary + (is_interleaved ? 2 * (row % pairs) + row / pairs : row);
  }
};

// Elements [first, first + count) of a parameter.
struct HfPart {
  int param = 0;
  int64_t first = 0;
  int64_t count = 0;
  HfHeadOrder order{};
  // transformers has no factors on branches or logits, so they go into the weights: w is stored as
  // (w + offset) scale - offset. The offset is a norm's.
  float scale = 1;
  float offset = 0;
};

// Each part is cut into `groups` equal slices, such as heads or experts. The tensor, of `shape`, is the first slice of
// every part, then the second of every part, and so on.
struct HfTensor {
  std::string name;
  Shape shape;
  std::vector<HfPart> parts{};
  int64_t groups = 1;
  bool is_transposed = false;  // each group is a matrix, whose transpose is stored
  bool is_spare = false;       // a copy, or empty: written for other programs, and never read
  std::string state{};         // in place of parts: the name of a LayerState

  Shape stored_shape() const {
    const int last = shape.dims() - 1;
    return is_transposed ? shape.with(last - 1, shape[last]).with(last, shape[last - 1]) : shape;
  }
};

// How a folder names and orders its tensors.
struct HfNaming {
  // What transformers 4 and 5 both write and read.
  explicit HfNaming(HfFamily its_family);

  HfFamily family;
  std::string prefix;  // of all but the head, such as "model."
  std::string head;
  bool fuses_experts;            // gate_up_proj holds all experts, as transformers 5 has them in memory
  bool renames_mixtral = false;  // ".mlp." for ".block_sparse_moe.", likewise
  bool interleaves = true;       // DeepSeek's rotary rows
};

// Visits the tensors one at a time, since a mistaken config.json may describe millions. A parameter that the family
// lacks is an HfMismatch.
void for_each_hf_tensor(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit);

// Whether older releases of transformers saved this tensor although it is no weight: a mask, or rotary frequencies.
bool is_hf_buffer(const std::string& name);

}  // namespace lathe

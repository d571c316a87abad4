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

// Elements [first, first + count) of a parameter.
struct ParamRange {
  int param = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// The ranges, end to end, form a tensor of `shape`. GPT-2's Conv1D layers store its transpose.
struct HfTensor {
  std::string name;
  Shape shape;
  bool is_transposed = false;
  std::vector<ParamRange> ranges;

  Shape stored_shape() const { return is_transposed ? Shape{shape[1], shape[0]} : shape; }
};

// How a folder names its tensors. The defaults are what transformers 4 and 5 both write and read.
struct HfNaming {
  HfFamily family = HfFamily::llama;
  bool has_prefix = true;        // "transformer." or "model.", which a model saved without its head lacks
  bool fuses_experts = false;    // as transformers 5 holds them in memory: gate_up_proj [E, 2 hidden, C]
  bool renames_mixtral = false;  // ".mlp." for ".block_sparse_moe.", likewise
};

// "transformer." or "model.".
std::string hf_prefix(HfFamily family);

// Visits the tensors one at a time, since a mistaken config.json may describe millions. A parameter that the family
// lacks is an HfMismatch.
void for_each_hf_tensor(const Registry& registry, const HfNaming& naming, FunctionRef<void(const HfTensor&)> visit);

// Whether older releases of transformers saved this tensor although it is no weight: a mask, or rotary frequencies.
bool is_hf_buffer(const std::string& name);

}  // namespace lathe

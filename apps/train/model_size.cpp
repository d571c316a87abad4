#include "apps/train/model_size.h"

#include "model/cost.h"

namespace lathe {

int64_t non_embedding_parameters(const ModelConfig& config, const Registry& registry) {
  int64_t count = -inactive_parameters(config);
  for (const ParamInfo& param : registry.params()) {
    if (param.role != Role::embedding && param.role != Role::head) count += param.numel();
  }
  return count;
}

}  // namespace lathe

#pragma once

#include <cstdint>

#include "model/config.h"
#include "runtime/registry.h"

namespace lathe {

// The size in scaling laws: the parameters that a token meets, without the embeddings and the head.
int64_t non_embedding_parameters(const ModelConfig& config, const Registry& registry);

}  // namespace lathe

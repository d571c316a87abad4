#pragma once

#include <memory>

#include "data/bpe/definition.h"
#include "data/tokenizer.h"

namespace lathe::bpe {

std::unique_ptr<Tokenizer> make_tokenizer(Definition definition);

}  // namespace lathe::bpe

#include "apps/train/tokenizer_match.h"

#include "data/manifest.h"
#include "data/tokenizer.h"
#include "runtime/log.h"
#include "runtime/require.h"

namespace lathe {

void warn_unless_same_ids(const ConfigNode& given, const std::string& own) {
  if (given.kind != ConfigNode::Kind::scalar || given.text == own) return;
  try {
    const Vocabulary trained = vocabulary_of(*load_tokenizer(own));
    if (vocabulary_of(*load_tokenizer(given.text), trained.size) == trained) return;
  } catch (const InputError&) {
    return;
  }
  warn(fmt::format(
      "{}: data.tokenizer = {} has other ids than {}, with which these weights were trained; unless that is meant, "
      "give that one",
      given.origin, given.text, own));
}

}  // namespace lathe

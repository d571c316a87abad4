#include "runtime/process_group.h"

namespace lathe {

// Each text travels as its length and then its bytes.
std::vector<std::vector<std::string>> ProcessGroup::all_gather(const std::vector<std::string>& mine) {
  std::string joined;
  for (const std::string& text : mine) {
    const size_t length = text.size();
    joined.append(bytes_of(&length, 1)).append(text);
  }
  std::vector<std::vector<std::string>> all;
  for (const std::string& bytes : all_gather_bytes(joined)) {
    std::vector<std::string>& texts = all.emplace_back();
    for (size_t at = 0; at < bytes.size(); at += sizeof(size_t) + texts.back().size()) {
      texts.push_back(bytes.substr(at + sizeof(size_t), read<size_t>(&bytes[at])));
    }
  }
  return all;
}

}  // namespace lathe

#include "runtime/io/lines.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>

#include "runtime/base/encoding.h"
#include "runtime/base/require.h"
#include "runtime/io/read_error.h"

namespace lathe {

void for_each_line(const std::filesystem::path& path, FunctionRef<void(std::string_view line, bool has_ended)> visit) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) {
    if (error && !means_absent(error.value())) reject("cannot read {}: {}", path.string(), error.message());
    return;
  }
  std::ifstream file(path, std::ios::binary);
  std::string chunk(64 << 10, '\0');
  std::optional<TextDecoder> decoder;
  std::string text;
  std::string line;
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    std::string_view bytes(chunk.data(), file.gcount());
    if (!decoder) decoder.emplace(bytes);
    text = decoder->is_utf8() ? bytes : "";  // unchecked, so that a damaged byte costs only its line
    if (!decoder->is_utf8() && !decoder->decode(bytes, false, text)) {
      reject("{}: is not valid {}; save it as UTF-8", path.string(), decoder->encoding());
    }
    if (text.find('\r') != std::string::npos) std::ranges::replace(text, '\r', '\n');
    for (std::string_view rest = text;;) {
      const size_t end = rest.find('\n');
      line += rest.substr(0, std::min(end, kMaxLogLineBytes - line.size()));
      if (end == std::string_view::npos) break;
      if (!line.empty()) visit(line, true);
      line.clear();
      rest.remove_prefix(end + 1);
    }
  }
  if (!file.eof()) reject("cannot read {}: {}", path.string(), std::strerror(errno));
  if (!line.empty()) visit(line, false);
}

}  // namespace lathe

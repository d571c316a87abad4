#include "apps/train/step_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/confine.h"
#include "runtime/file.h"
#include "runtime/function_ref.h"
#include "runtime/lines.h"
#include "runtime/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCopyBytes = 1 << 20;

std::optional<int64_t> step_of(const std::string& line) {
  constexpr std::string_view kKey = "\"step\":";
  const size_t key = line.find(kKey);
  if (key == std::string::npos) return std::nullopt;
  return std::strtoll(line.c_str() + key + kKey.size(), nullptr, 10);
}

bool is_unmarked_wide_text(std::string_view start) {
  using namespace std::string_view_literals;
  return start.starts_with("{\0"sv) || start.starts_with("\0{"sv) || start.starts_with("\0\0\0{"sv);
}

// An editor or a shell may have saved the file in another encoding, with other line ends, or without the last one.
bool is_as_written(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (file.peek() == std::ifstream::traits_type::eof()) return true;
  std::string start(4, ' ');
  file.read(start.data(), std::ssize(start)).clear();
  if (is_unmarked_wide_text(start)) {
    reject("{}: is UTF-16 or UTF-32 without a byte-order mark; save it as UTF-8", path.string());
  }
  if (start[0] != '{') return false;
  for (char c = 0; file.get(c) && c != '\n';) {
    if (c == '\r') return false;
  }
  file.clear();
  return file.seekg(-1, std::ios::end).get() != '}';
}

// Returns the line's bytes with its LF, or 0 if the file ends inside it, as when its writer was killed. Of a line past
// the limit, `line` is only the start.
int64_t read_line(std::istream& file, std::string& line) {
  line.clear();
  for (char c = 0; line.size() < kMaxLogLineBytes && file.get(c); line += c) {
    if (c == '\n') return std::ssize(line) + 1;
  }
  const int64_t rest = file.ignore(std::numeric_limits<std::streamsize>::max(), '\n').gcount();
  return file.good() ? std::ssize(line) + rest : 0;
}

// Looks only at lines that begin after byte `from`, or at all if that is 0.
StepLog::Tail scan_from(const fs::path& path, int64_t from, int64_t step) {
  std::ifstream file(path, std::ios::binary);
  std::string line;
  int64_t end = from > 0 ? from + read_line(file.seekg(from), line) : 0;

  StepLog::Tail tail;
  while (tail.step < step) {
    const int64_t begin = end;
    end += read_line(file, line);
    const std::optional<int64_t> line_step = step_of(line);
    if (end == begin || line_step > step) break;
    if (line_step) tail = {*line_step, begin, end, line};
  }
  if (file.bad() || !file.is_open()) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  }
  return tail;
}

// Reads all of a file that is not as written, and passes on its lines up to `step` as we would have written them.
// The tail's offsets count those.
StepLog::Tail scan_resaved(const fs::path& path, int64_t step, FunctionRef<void(const std::string& line)> keep) {
  StepLog::Tail tail;
  int64_t end = 0;
  bool is_done = false;
  for_each_line(path, [&](std::string_view text, bool has_ended) {
    const bool is_whole = has_ended || std::ranges::count(text, '{') == std::ranges::count(text, '}');
    std::string line(text);
    const std::optional<int64_t> line_step = step_of(line);
    is_done = is_done || tail.step >= step || line_step > step;
    if (is_done || !is_whole) return;
    keep(line + "\n");
    const int64_t begin = std::exchange(end, end + std::ssize(line) + 1);
    if (line_step) tail = {*line_step, begin, end, std::move(line)};
  });
  return tail;
}

// Returns the tail of the file as it is afterwards.
StepLog::Tail restore(const fs::path& path, int64_t step) {
  if (is_as_written(path)) return StepLog::find_tail(path, step);
  const fs::path temporary = path.string() + ".tmp";
  remove_link(temporary);
  StepLog::copy(path, temporary, step);
  publish(temporary, path);
  return scan_from(path, 0, step);
}

}  // namespace

// The line is nearly always close to the end of what may be a very long file, so the search widens from there.
StepLog::Tail StepLog::find_tail(const fs::path& path, int64_t step) {
  if (!fs::exists(path)) return {};
  const auto size = static_cast<int64_t>(fs::file_size(path));
  if (!is_as_written(path)) return scan_resaved(path, step, [](const std::string& /*line*/) {});
  for (int64_t window = 1 << 16;; window *= 4) {
    Tail tail = scan_from(path, std::max<int64_t>(0, size - window), step);
    if (tail.step > 0 || window >= size) return tail;
  }
}

void StepLog::copy(const fs::path& from, const fs::path& to, int64_t step) {
  const InputFile input(from);
  OutputFile output(to);
  if (is_as_written(from)) {
    const int64_t end = find_tail(from, step).end;
    std::vector<char> buffer(kCopyBytes);
    for (int64_t done = 0; done < end; done += kCopyBytes) {
      const int64_t bytes = std::min(kCopyBytes, end - done);
      input.read(buffer.data(), done, bytes);
      output.write(buffer.data(), bytes);
    }
  } else {
    scan_resaved(from, step, [&](const std::string& line) { output.write(line.data(), std::ssize(line)); });
  }
  output.finish();
}

StepLog::StepLog(fs::path path, int64_t step)
    : path_(std::move(path)),
      tail_(restore(path_, step)),
      descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0 || ftruncate(descriptor_, tail_.end) != 0) fail();
}

StepLog::~StepLog() { close(descriptor_); }

void StepLog::write(int64_t step, std::string line) {
  const bool replaces = step == tail_.step;
  if (replaces) line.resize(std::max(std::ssize(line), tail_.end - tail_.begin - 1), ' ');
  const int64_t begin = replaces ? tail_.begin : tail_.end;
  const std::string bytes = line + "\n";
  // What makes the file longer goes first, so that a full disk leaves a line that is being replaced as it was.
  const int64_t overlap = tail_.end - begin;
  write_at(tail_.end, std::string_view(bytes).substr(overlap));
  write_at(begin, std::string_view(bytes).substr(0, overlap));
  tail_ = {step, begin, begin + std::ssize(bytes), std::move(line)};
}

void StepLog::write_at(int64_t offset, std::string_view bytes) const {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t written = pwrite(descriptor_, bytes.data() + done, bytes.size() - done, offset + done);
    if (written < 0) fail();
    done += written;
  }
}

void StepLog::sync() const {
  if (fdatasync(descriptor_) != 0) fail();
}

void StepLog::fail() const {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

}  // namespace lathe

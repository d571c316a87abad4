#include "apps/train/log/step_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "runtime/base/function_ref.h"
#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// 0 if the line has none. The rest of the line may be damaged.
int64_t step_of(std::string_view line) {
  constexpr std::string_view kKey = "\"step\":";
  const size_t key = line.find(kKey);
  if (key == std::string_view::npos) return 0;
  const size_t digits = std::min(line.find_first_not_of(" \"", key + kKey.size()), line.size());
  int64_t step = 0;
  std::from_chars(line.data() + digits, line.data() + line.size(), step);
  return step;
}

// Skips a last line that a kill has cut short. `begin` is where the line would start in a file of UTF-8 with LF.
void for_each_whole_line(const fs::path& path, FunctionRef<void(std::string_view line, int64_t begin)> visit) {
  using namespace std::string_view_literals;
  int64_t begin = 0;
  for_each_line(path, [&](std::string_view line, bool has_ended) {
    if (begin == 0 && line.substr(0, 5).find("{\0"sv) != std::string_view::npos) {
      reject("{}: is UTF-16 or UTF-32 without a byte-order mark; save it as UTF-8", path.string());
    }
    if (has_ended || nlohmann::json::accept(line)) visit(line, begin);
    begin += std::ssize(line) + 1;
  });
}

// False if an editor has saved the file in another encoding or with other line ends, which moves the tail.
bool is_in_place(const fs::path& path, const StepLog::Tail& tail) {
  if (tail.step == 0) return true;
  const InputFile file(path);
  std::string bytes(tail.end - tail.begin, '\0');
  if (tail.end <= file.size()) file.read(bytes.data(), tail.begin, std::ssize(bytes));
  return bytes == tail.text + "\n";
}

}  // namespace

StepLog::Tail StepLog::find_tail(const fs::path& path, int64_t step) {
  Tail tail;
  for_each_whole_line(path, [&](std::string_view line, int64_t begin) {
    const int64_t logged = step_of(line);
    if (logged < std::max<int64_t>(tail.step, 1) || logged > step) return;
    tail = {logged, begin, begin + std::ssize(line) + 1, std::string(line)};
  });
  return tail;
}

void StepLog::copy(const fs::path& from, const fs::path& to, int64_t step) {
  constexpr size_t kChunkBytes = 1 << 20;
  const int64_t end = find_tail(from, step).end;
  OutputFile output(to);
  std::string chunk;
  for_each_whole_line(from, [&](std::string_view line, int64_t begin) {
    if (begin < end) chunk.append(line).append("\n");
    if (chunk.size() < kChunkBytes) return;
    output.write(chunk.data(), std::ssize(chunk));
    chunk.clear();
  });
  output.write(chunk.data(), std::ssize(chunk));
  output.finish();
}

StepLog::StepLog(fs::path path, int64_t step) : path_(std::move(path)), tail_(find_tail(path_, step)) {
  if (!is_in_place(path_, tail_)) {
    const fs::path temporary = path_.string() + ".tmp";
    remove_link(temporary);
    copy(path_, temporary, step);
    publish(temporary, path_);
  }
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0 || ftruncate(descriptor_, tail_.end) != 0) fail();
}

StepLog::~StepLog() { close(descriptor_); }

void StepLog::write(int64_t step, std::string line) {
  const bool replaces = step == tail_.step;
  if (replaces) line.resize(std::max(std::ssize(line), tail_.end - tail_.begin - 1), ' ');
  const int64_t begin = replaces ? tail_.begin : tail_.end;
  const std::string bytes = line + "\n";
  // Append first and overwrite second, so that a full disk leaves the old line intact.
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

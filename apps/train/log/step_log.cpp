#include "apps/train/log/step_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/base/function_ref.h"
#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCopyBytes = 1 << 20;

std::optional<int64_t> step_of(const std::string& line) {
  constexpr std::string_view kKey = "\"step\":";
  const size_t key = line.find(kKey);
  if (key == std::string::npos) return std::nullopt;
  const char* value = line.c_str() + key + kKey.size();
  const int64_t step = std::strtoll(value + std::strspn(value, " \""), nullptr, 10);  // a tool may have quoted it
  return step > 0 ? std::optional(step) : std::nullopt;
}

// Finds where the lines up to a step end. Any one number may be damaged, so the lines vote: one that ascends towards
// the step is for keeping all before it, one past the step is against, and the tail is where the lead is greatest.
class TailSearch {
 public:
  explicit TailSearch(int64_t step) : step_(step) {}

  void add(const std::string& line, int64_t begin, int64_t end) {
    const std::optional<int64_t> step = step_of(line);
    if (!step) return;
    if (*step > step_) {
      --lead_;
      return;
    }
    if (*step > std::exchange(previous_, *step)) ++lead_;
    if (std::pair(lead_, *step) < std::pair(best_lead_, tail_.step)) return;
    best_lead_ = lead_;
    tail_ = {*step, begin, end, line};
  }

  // Whether so many lines are past the step that no more need be read.
  bool is_over() const { return lead_ < best_lead_ - 16; }
  // Whether the tail rests on more than one line.
  bool is_confirmed() const { return best_lead_ > 1; }
  const StepLog::Tail& tail() const { return tail_; }

 private:
  int64_t step_;
  int64_t previous_ = 0;
  int64_t lead_ = 0;
  int64_t best_lead_ = 0;
  StepLog::Tail tail_;
};

bool is_unmarked_wide_text(std::string_view start) {
  using namespace std::string_view_literals;
  return start == "{\0\"\0"sv || start == "\0{\0\""sv || start == "{\0\0\0"sv || start == "\0\0\0{"sv;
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
TailSearch scan_from(const fs::path& path, int64_t from, int64_t step) {
  std::ifstream file(path, std::ios::binary);
  std::string line;
  int64_t end = from > 0 ? from + read_line(file.seekg(from), line) : 0;

  TailSearch search(step);
  while (!search.is_over()) {
    const int64_t begin = end;
    end += read_line(file, line);
    if (end == begin) break;
    search.add(line, begin, end);
  }
  if (file.bad() || !file.is_open()) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  }
  return search;
}

// Reads all of a file that is not as written. The offsets count its lines as we would have written them.
void for_each_resaved(const fs::path& path,
                      FunctionRef<void(const std::string& line, int64_t begin, int64_t end)> visit) {
  int64_t end = 0;
  for_each_line(path, [&](std::string_view text, bool has_ended) {
    if (!has_ended && std::ranges::count(text, '{') != std::ranges::count(text, '}')) return;
    const int64_t begin = std::exchange(end, end + std::ssize(text) + 1);
    visit(std::string(text), begin, end);
  });
}

// Returns the tail of the file as it is afterwards.
StepLog::Tail restore(const fs::path& path, int64_t step) {
  if (is_as_written(path)) return StepLog::find_tail(path, step);
  const fs::path temporary = path.string() + ".tmp";
  remove_link(temporary);
  StepLog::copy(path, temporary, step);
  publish(temporary, path);
  return scan_from(path, 0, step).tail();
}

}  // namespace

// The line is nearly always close to the end of what may be a very long file, so the search widens from there.
StepLog::Tail StepLog::find_tail(const fs::path& path, int64_t step) {
  if (!fs::exists(path)) return {};
  const auto size = static_cast<int64_t>(fs::file_size(path));
  if (!is_as_written(path)) {
    TailSearch search(step);
    for_each_resaved(path, [&](const std::string& line, int64_t begin, int64_t end) {
      if (!search.is_over()) search.add(line, begin, end);
    });
    return search.tail();
  }
  for (int64_t window = 1 << 16;; window *= 4) {
    const TailSearch search = scan_from(path, std::max<int64_t>(0, size - window), step);
    if (search.is_confirmed() || window >= size) return search.tail();
  }
}

void StepLog::copy(const fs::path& from, const fs::path& to, int64_t step) {
  const InputFile input(from);
  OutputFile output(to);
  const int64_t end = find_tail(from, step).end;
  if (is_as_written(from)) {
    std::vector<char> buffer(kCopyBytes);
    for (int64_t done = 0; done < end; done += kCopyBytes) {
      const int64_t bytes = std::min(kCopyBytes, end - done);
      input.read(buffer.data(), done, bytes);
      output.write(buffer.data(), bytes);
    }
  } else {
    for_each_resaved(from, [&](const std::string& line, int64_t begin, int64_t /*end*/) {
      if (begin < end) output.write((line + "\n").data(), std::ssize(line) + 1);
    });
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

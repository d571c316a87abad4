#include "apps/train/log/event_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <map>
#include <vector>

#include "apps/train/log/diagnostics_line.h"
#include "apps/train/log/metrics_line.h"
#include "runtime/base/log.h"
#include "runtime/io/confine.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// The time in seconds goes between these. TensorBoard reads a folder's files in the order of their names.
constexpr std::string_view kNameStart = "events.out.tfevents.";
constexpr std::string_view kNameEnd = ".lathe";

template <class Number>
std::string little_endian(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// CRC-32C, rotated and offset as the TFRecord format asks.
std::string masked_checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t remainder = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) * 0x82F63B78U);
      table[byte] = remainder;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xFF];
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

// The few fields of protocol buffers that events need. A field's key is its number, times 8, plus its wire type.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, uint64_t value) { return varint(8 * number) + varint(value); }

std::string double_field(int number, double value) { return varint(8 * number + 1) + little_endian(value); }

std::string bytes_field(int number, std::string_view bytes) {
  return (varint(8 * number + 2) + varint(bytes.size())).append(bytes);
}

std::string float_field(int number, float value) { return varint(8 * number + 5) + little_endian(value); }

// Field numbers, from TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSessionStatus = 1;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueScalar = 2;

// A TFRecord: the length and then the event, each followed by its checksum.
std::string event_record(double wall_time, const std::string& content) {
  const std::string event = double_field(kEventWallTime, wall_time) + content;
  const std::string length = little_endian<uint64_t>(event.size());
  return length + masked_checksum(length) + event + masked_checksum(event);
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::vector<fs::path> event_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, ignored)) {
    const std::string name = file.path().filename().string();
    if (name.starts_with(kNameStart) && name.ends_with(kNameEnd)) files.push_back(file.path());
  }
  return files;
}

bool has_events(const fs::path& file) {
  std::error_code unreachable;
  return fs::file_size(file, unreachable) > 0 && !unreachable;
}

// The new name sorts after all earlier ones.
fs::path next_file(const fs::path& folder) {
  auto stamp = static_cast<uint64_t>(now());
  for (const fs::path& file : event_files(folder)) {
    stamp = std::max<uint64_t>(stamp, std::strtoull(file.filename().c_str() + kNameStart.size(), nullptr, 10) + 1);
  }
  fs::path next = folder / fmt::format("{}{:010}{}", kNameStart, stamp, kNameEnd);
  remove_link(next);
  return next;
}

double step_seconds(const LogLine& line) {
  const double milliseconds = number_at(line, "step_ms").value_or(0);
  return std::isfinite(milliseconds) ? milliseconds / 1e3 : 0;
}

}  // namespace

std::string opening_records(double wall_time, int64_t first_step) {
  constexpr int kStarted = 1;
  const std::string step = first_step > 0 ? integer_field(kEventStep, first_step) : "";
  return event_record(wall_time, bytes_field(kEventFileVersion, "brain.Event:2")) +
         event_record(wall_time, step + bytes_field(kEventSessionLog, integer_field(kSessionStatus, kStarted)));
}

std::string scalars_record(double wall_time, int64_t step, std::string_view json) {
  const LogLine line = parse_log_line(json);
  std::string summary;
  for (const auto& item : line.items()) {
    const std::optional<double> value = number_at(line, item.key());
    if (!value || item.key() == "step") continue;
    const std::string scalar = float_field(kValueScalar, static_cast<float>(*value));
    summary += bytes_field(kSummaryValue, bytes_field(kValueTag, item.key()) + scalar);
  }
  return event_record(wall_time, integer_field(kEventStep, step) + bytes_field(kEventSummary, summary));
}

EventFile::EventFile(const fs::path& metrics, int64_t step, const fs::path& diagnostics)
    : path_(next_file(metrics.parent_path())), file_(path_, std::ios::binary) {
  if (std::ranges::any_of(event_files(metrics.parent_path()), has_events)) {
    file_ << opening_records(now(), step + 1);
  } else if (file_) {
    copy_steps(metrics, diagnostics);
  }
  flush();
}

// Replaces each file instead of truncating it, since it may be a link to another run's.
void EventFile::clear(const fs::path& folder) {
  for (const fs::path& file : event_files(folder)) {
    const bool may_be_in_use = has_events(file);
    std::error_code ignored;
    if (fs::remove(file, ignored) && may_be_in_use) std::ofstream(file).close();
  }
}

// The metrics have no time of day, so this assumes that the steps ran back to back until now.
void EventFile::copy_steps(const fs::path& metrics, const fs::path& diagnostics) {
  double time = now();
  for_each_line(metrics,
                [&](std::string_view text, bool /*has_ended*/) { time -= step_seconds(parse_log_line(text)); });
  file_ << opening_records(time);
  std::map<double, double> times;  // by step
  for_each_line(metrics, [&](std::string_view text, bool /*has_ended*/) {
    const LogLine line = parse_log_line(text);
    time += step_seconds(line);
    const double step = number_at(line, "step").value_or(0);
    if (!(step >= 1 && step < 9e18)) return;
    file_ << scalars_record(time, static_cast<int64_t>(step), text);
    times[step] = time;
  });
  for_each_line(diagnostics, [&](std::string_view text, bool /*has_ended*/) {
    const double step = number_at(parse_log_line(text), "step").value_or(0);
    if (step >= 1 && times.contains(step))
      file_ << scalars_record(times[step], static_cast<int64_t>(step), diagnostics_as_scalars(text));
  });
}

void EventFile::write(int64_t step, std::string_view json) {
  if (!file_) return;
  file_ << scalars_record(now(), step, json);
  flush();
}

void EventFile::flush() {
  if (file_.flush()) return;
  warn(fmt::format(
      "cannot write {}: {}; TensorBoard will lack steps. To rebuild the event files, delete them before a resume",
      path_.string(), std::strerror(errno)));
}

}  // namespace lathe

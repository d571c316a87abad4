#include "apps/commands/data_display.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "apps/screen.h"
#include "apps/train/signals.h"
#include "runtime/base/shell.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

std::string describe_shards(const std::vector<ShardRecord>& shards) {
  if (shards.empty()) return "none";
  return fmt::format("{} tokens in {} shard{}", total_tokens(shards), shards.size(), shards.size() == 1 ? "" : "s");
}

}  // namespace

ProgressBar::ProgressBar(std::string (*format)(int64_t))
    : format_(format), warnings_([this](const std::string& message) {
        const std::lock_guard lock(drawing_);
        erase();
        warnings_.pass_on(message);
      }) {
  survive_failed_writes();
  catch_stop_signals();
}

DataProgress ProgressBar::callback() {
  return [this](const std::string& activity, int64_t done, std::optional<int64_t> total) {
    if (stop_signal() != nullptr) throw std::runtime_error(fmt::format("stopped by {}", stop_signal()));
    const std::lock_guard lock(drawing_);
    show(activity, done, total);
  };
}

void ProgressBar::show(const std::string& activity, int64_t done, std::optional<int64_t> total) {
  const Clock::time_point now = Clock::now();
  if (activity != activity_ || done < done_at_start_) {
    activity_ = activity;
    done_at_start_ = done;
    started_ = now;
  }
  const auto seconds_since = [&](Clock::time_point then) { return std::chrono::duration<double>(now - then).count(); };
  if (seconds_since(shown_) < 0.1) return;
  const int columns = terminal_columns();
  if (columns == 0 && seconds_since(shown_) < 10) return;
  shown_ = now;

  constexpr int kRoomForNumbers = 42;
  const int64_t whole = std::max<int64_t>({total.value_or(0), done, 1});
  std::string line = total ? fmt::format("{}% of {}", 100 * done / whole, format_(whole)) : format_(done);
  if (done > done_at_start_) {
    const double per_second = static_cast<double>(done - done_at_start_) / seconds_since(started_);
    line += fmt::format("  {}/s", format_(std::llround(per_second)));
    if (total) line += fmt::format("  {} left", format_duration(static_cast<double>(whole - done) / per_second));
  }
  if (columns == 0) return print_line(activity + "  " + line);
  std::optional<double> share;
  if (total) share = static_cast<double>(done) / static_cast<double>(whole);
  print_raw(kEraseLine + progress_line(SafeText().feed(activity + "  "), share, line, kRoomForNumbers, columns));
  is_drawn_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(is_drawn_, false)) print_raw(kEraseLine);
}

std::string describe_data_set(const DataManifest& manifest) {
  std::string text = labelled("folder", manifest.folder.string());
  if (!manifest.source.empty()) text += labelled("source", manifest.source);
  const int64_t tokens = total_tokens(manifest.train) + total_tokens(manifest.val);
  if (manifest.documents && manifest.text_bytes && tokens > 0) {
    text +=
        labelled("text", fmt::format("{} in {} document{}, {:.2f} bytes a token", format_bytes(*manifest.text_bytes),
                                     *manifest.documents, *manifest.documents == 1 ? "" : "s",
                                     static_cast<double>(*manifest.text_bytes) / static_cast<double>(tokens)));
  }
  text += labelled("tokenizer", fmt::format("{}, {} ids", manifest.tokenizer_name(), manifest.vocabulary.size));
  return text + labelled("train", describe_shards(manifest.train)) + labelled("val", describe_shards(manifest.val));
}

void print_with_usage(const DataManifest& manifest) {
  const std::string folder = quoted_for_shell(manifest.folder.string());
  const std::string use = fmt::format("lathe train CONFIG data.train={} data.val={} data.tokenizer=null", folder,
                                      manifest.val.empty() ? "null" : folder);
  print_text(describe_data_set(manifest) + labelled("use", use));
}

}  // namespace lathe

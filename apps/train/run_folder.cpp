#include "apps/train/run_folder.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <ctime>
#include <nlohmann/json.hpp>
#include <thread>

#include "apps/train/log/event_file.h"
#include "apps/version.h"
#include "data/tokenizer.h"
#include "dist/comm/agree.h"
#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kLock = "lathe.lock";
constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kConfig = "config.yaml";
constexpr const char* kDiagnostics = "diagnostics.jsonl";
constexpr const char* kKernelChoices = "kernel_choices";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kParamMetrics = "param_metrics.jsonl";
constexpr const char* kStarts = "starts.jsonl";
constexpr const char* kStatus = "status";
constexpr const char* kTokenizer = "run_tokenizer";
constexpr const char* kPartialTokenizer = "run_tokenizer.tmp";
constexpr const char* kLlmcTokenizer = "tokenizer.bin";
constexpr std::array kFiles = {
    kStatus, "status.tmp",      kMetrics, "metrics.jsonl.tmp", kParamMetrics, "param_metrics.jsonl.tmp",
    kConfig, "config.yaml.tmp", kStarts,  "starts.jsonl.tmp",  kDiagnostics,  "diagnostics.jsonl.tmp"};

bool is_present(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(fs::symlink_status(path, unreachable));
}

// Otherwise the first save would find out, hours into the run.
void require_writable(const fs::path& folder) {
  if (!is_present(folder) || faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0) return;
  reject("out: cannot write in {}: {}; allow that, or choose another", folder.string(), std::strerror(errno));
}

std::map<fs::path, FileDigest> digest_files(const fs::path& folder) {
  std::map<fs::path, FileDigest> digests;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, absent)) {
    digests[file.path().filename()] = file.is_regular_file() ? digest_file(file.path()) : FileDigest{};
  }
  return digests;
}

// Returns the lines in UTF-8, each ended by LF, however the file was saved.
std::string plain_lines(const fs::path& path) {
  std::string lines;
  for_each_line(path, [&](std::string_view line, bool /*has_ended*/) { lines.append(line).push_back('\n'); });
  return lines;
}

void for_each_start(const fs::path& folder, FunctionRef<void(Json& record)> visit) {
  for_each_line(folder / kStarts, [&](std::string_view line, bool /*has_ended*/) {
    Json record = Json::parse(line, nullptr, false);
    if (record.contains("lathe_version")) visit(record);
  });
}

// Null if there is none.
Json last_start(const fs::path& folder) {
  Json last;
  for_each_start(folder, [&](Json& record) { last = std::move(record); });
  return last;
}

std::string status_line(RunStatus status) {
  constexpr std::array kLines = {"running\n", "finished\n", "stopped\n", "diverged\n", "failed\n"};
  return kLines.at(static_cast<size_t>(status));
}

std::string start_line(const StartRecord& start) {
  Json record = {{"time", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
                 {"from_step", start.step},
                 {"planned_steps", start.planned_steps},
                 {"planned_tokens", start.planned_tokens},
                 {"job", {{"name", start.job.name}, {"agent", start.job.agent}}},
                 {"lathe_version", version()},
                 {"commit", commit()},
                 {"device", name_of(start.device->kind())},
                 {"device_description", start.device->description()},
                 {"libraries", Json::object()},
                 {"world_size", start.world->size()},
                 {"working_directory", fs::current_path().string()},
                 {"changes", start.changes}};
  for (const Library& library : start.device->libraries()) record["libraries"][library.name] = library.version;
  if (start.optimizer_from_step > 0) record["optimizer_from_step"] = start.optimizer_from_step;
  if (start.world->size() > 1) record["communicator"] = start.world->library();
  for (const auto& [key, info] : start.data) {
    record["data"][key.substr(key.find('.') + 1)] = {
        {"format", info.format},
        {"files", info.files},
        {"tokens", info.tokens},
        {"checksum", info.checksum},
        {"checksum_covers", info.checksum_is_sampled ? "samples" : "everything"}};
  }
  return record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

bool holds_checkpoint(const fs::path& path) { return is_present(path / "manifest.json"); }

// This follows a link to the checkpoint. It does not follow checkpoints/ itself, which may link to another disk.
fs::path run_folder_of(const fs::path& checkpoint) {
  constexpr int kMaxLinks = 40;
  fs::path path = fs::absolute(checkpoint);
  std::error_code unreachable;
  for (int links = 0; links < kMaxLinks; ++links) {
    if (!path.has_filename()) path = path.parent_path();
    if (!fs::is_symlink(path, unreachable)) break;
    path = fs::canonical(path.parent_path()) / fs::read_symlink(path);
  }
  return (path / "../..").lexically_normal();
}

fs::path RunFolder::config_path() const { return path_ / kConfig; }
fs::path RunFolder::metrics_path() const { return path_ / kMetrics; }
fs::path RunFolder::param_metrics_path() const { return path_ / kParamMetrics; }
fs::path RunFolder::diagnostics_path() const { return path_ / kDiagnostics; }
fs::path RunFolder::kernel_choices_path() const { return path_ / kKernelChoices; }
CheckpointStore RunFolder::checkpoints() const { return CheckpointStore(path_ / kCheckpoints); }

std::optional<fs::path> RunFolder::working_directory() const {
  Json folder = last_start(path_)["working_directory"];
  if (!folder.is_string()) return std::nullopt;
  return folder.get<std::string>();
}

std::vector<std::optional<Job>> RunFolder::jobs() const {
  std::vector<std::optional<Job>> jobs;
  for_each_start(path_, [&](Json& record) {
    Json& job = record["job"];
    const bool is_known = job.is_object() && job["name"].is_string() && job["agent"].is_string();
    jobs.emplace_back();
    if (is_known) jobs.back() = Job{job["name"].get<std::string>(), job["agent"].get<std::string>()};
  });
  return jobs;
}

bool RunFolder::began_in_first_release() const {
  const std::vector<std::optional<Job>> all = jobs();
  return !all.empty() && !all.front();
}

std::optional<fs::path> RunFolder::kept_tokenizer() const {
  const fs::path folder = path_ / kTokenizer;
  if (!is_present(folder)) return std::nullopt;
  return is_present(folder / kLlmcTokenizer) ? folder / kLlmcTokenizer : folder;
}

void RunFolder::keep_tokenizer(const std::optional<std::string>& name) const {
  const bool has_files = name.value_or(kByteTokenizer) != kByteTokenizer;
  const fs::path kept = path_ / kTokenizer;
  const fs::path partial = path_ / kPartialTokenizer;
  std::error_code unreachable;
  if (has_files && fs::equivalent(*name, kept_tokenizer().value_or(kept), unreachable)) return;
  fs::remove_all(partial);
  if (has_files) {
    fs::create_directory(partial);
    if (!save_tokenizer(*load_tokenizer(*name), partial)) {
      write_file_atomically(partial / kLlmcTokenizer, read_file(*name, 1 << 30));
    }
  }
  // An equal copy stays, because a kill between the removal and the rename would leave the run without a tokenizer.
  if (has_files && digest_files(partial) == digest_files(kept)) {
    fs::remove_all(partial);
    return;
  }
  fs::remove_all(kept);
  if (has_files) publish(partial, kept);
}

// The lock file is the first thing that a run writes. People delete lock files, so a start record counts too.
bool RunFolder::holds_run() const { return is_present(path_ / kLock) || !last_start(path_).is_null(); }

void RunFolder::require_no_foreign_files() const {
  std::vector<const char*> names(kFiles.begin(), kFiles.end());
  names.insert(names.end(), {kTokenizer, kPartialTokenizer, kKernelChoices});
  std::error_code unreachable;
  if (!fs::is_empty(path_ / kCheckpoints, unreachable)) names.push_back(kCheckpoints);  // may be a link to scratch
  for (const char* name : names) {
    if (!is_present(path_ / name)) continue;
    reject("out: {} is not a lathe run, and training would overwrite its {}; choose another folder, or move that away",
           path_.string(), name);
  }
}

void RunFolder::claim() {
  std::error_code unreachable;
  if (is_present(path_) && !fs::is_directory(path_, unreachable)) {
    reject("out: {} is not a folder; choose another", path_.string());
  }
  if (holds_run()) {
    lock();
  } else {
    require_no_foreign_files();
  }
}

void RunFolder::lock() {
  const std::string if_held =
      fmt::format("{} is in use by another lathe process; stop that one, or choose another folder", path_.string());
  lock_.emplace(path_ / kLock, FileLock::Options{.setting = "out", .if_held = if_held});
}

// Checkpoints go first, so that after an interruption every remaining checkpoint still has its metrics.
void RunFolder::clear() const {
  if (!lock_) return;
  checkpoints().clear();
  for (const char* name : kFiles) fs::remove(path_ / name);
  fs::remove_all(kernel_choices_path());
  EventFile::clear(path_);
}

void RunFolder::begin(const std::string& config_yaml, const StartRecord& start) {
  if (!lock_) {
    std::error_code error;
    fs::create_directories(path_, error);
    if (error) reject("out: cannot create {}: {}; choose another", path_.string(), error.message());
    lock();
    if (is_present(path_ / kStarts)) reject("out: another run has just used {}; try again", path_.string());
  }
  for (const fs::path& folder : {path_, path_ / kCheckpoints}) require_writable(folder);
  set_status(RunStatus::running);
  for (const char* log : {kMetrics, kParamMetrics}) replace_link_by_copy(path_ / log);
  checkpoints().rewind_to(start.step);
  write_file_atomically(config_path(), config_yaml);
  write_file_atomically(path_ / kStarts, plain_lines(path_ / kStarts) + start_line(start));
}

void RunFolder::set_status(RunStatus status) const {
  if (lock_) write_file_atomically(path_ / kStatus, status_line(status));
}

bool RunFolder::has_status(RunStatus status) const { return plain_lines(path_ / kStatus) == status_line(status); }

// A network file system may take many seconds to show one host what another has written.
void RunFolder::require_shared(Communicator& world) const {
  const std::string expected = from_first_rank(world, last_start(path_).dump());
  const std::chrono::duration<double> patience(std::min(world.timeout_s() / 2, 60.0));
  const auto deadline = std::chrono::steady_clock::now() + patience;
  agree(world, [&] {
    while (last_start(path_).dump() != expected) {
      if (std::chrono::steady_clock::now() > deadline) {
        reject("out: {} is not the folder that rank 0 writes in; choose one that all hosts share",
               fs::absolute(path_).string());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  });
}

}  // namespace lathe

#include "data/text/documents.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <cctype>
#include <utility>
#include <vector>

#include "data/shards/token_file.h"
#include "data/text/json_lines.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kBlank = " \t\r\n";
constexpr size_t kMaxLineBytes = 1 << 30;

// ".jsonl" for "A.JSONL.gz".
std::string content_extension(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  std::filesystem::path path = name;
  if (path.extension() == ".gz" || path.extension() == ".zst" || path.extension() == ".zstd") path = path.stem();
  return path.extension();
}

std::string_view skip_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlank), text.size()));
}

// Where each marker begins and ends, in order.
std::vector<std::pair<size_t, size_t>> find_markers(std::string_view text, std::span<const std::string> markers) {
  std::vector<std::pair<size_t, size_t>> found;
  for (const std::string& marker : markers) {
    for (size_t at = text.find(marker); at != std::string_view::npos; at = text.find(marker, at + marker.size())) {
      found.emplace_back(at, at + marker.size());
    }
  }
  std::ranges::sort(found);
  return found;
}

// Whitespace next to a marker, such as the newline after the last one, is not a document.
void for_each_plain_part(const Passage& passage, FunctionRef<void(const DocumentPart&)> visit) {
  const std::string_view text = passage.text;
  size_t begin = 0;
  for (const auto& [marker, end] : find_markers(text, passage.markers)) {
    if (marker < begin) continue;
    const DocumentPart part{text.substr(begin, marker - begin), begin > 0 || passage.starts_input};
    if (!part.starts_document || !skip_blanks(part.text).empty()) visit(part);
    begin = end;
  }
  if (begin > 0 && passage.ends_document && skip_blanks(text.substr(begin)).empty()) return;
  visit({text.substr(begin), begin > 0 || passage.starts_input});
}

std::string document_in(Json& record, const std::string& field, const std::string& name, int64_t number) {
  const auto text = record.find(field);
  if (text == record.end()) {
    reject("{}:{}: has no field \"{}\"{}; name the one with the text in `lathe data prepare --field`", name, number,
           field, other_fields(record));
  }
  if (!text->is_string()) {
    reject("{}:{}: the field \"{}\" is of type {}, not a string; repair or remove the line", name, number, field,
           text->type_name());
  }
  return std::move(text->get_ref<std::string&>());
}

}  // namespace

bool is_json_lines(const std::string& name, std::string_view start, const std::string& field) {
  const std::string extension = content_extension(name);
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  start = skip_blanks(start);
  if (extension == ".txt" || !start.starts_with('{') || !skip_blanks(start.substr(1)).starts_with('"')) return false;
  // Any other extension may be a part number, as in c4-train.00000-of-01024.gz, or belong to source code.
  return extension.empty() || Json::parse(start.substr(0, start.find('\n')), nullptr, false).contains(field);
}

Markers markers_of(const Tokenizer& tokenizer) {
  if (!tokenizer.has_end_of_text()) return {};
  Markers markers = {kUsualMarker};
  for (const int32_t id : {tokenizer.document_start(), tokenizer.stop_token()}) {
    const std::string spelling = tokenizer.decode(id);
    // A model may end its texts with an ordinary token, such as a newline.
    const bool is_special = tokenizer.token_bytes(id) == 0 && spelling.size() > 1;
    if (is_special && std::ranges::count(markers, spelling) == 0) markers.push_back(spelling);
  }
  return markers;
}

void PassageReader::open(const TextInput& input) {
  if (content_extension(input.name) == ".parquet") reject_parquet(input.name);
  stream_.emplace(input, options_.format == TextFormat::raw);
  upcoming_ = {.input = &input, .starts_input = true};
  stream_->append_to(upcoming_.text);
  upcoming_.is_json =
      options_.format == TextFormat::jsonl ||
      (options_.format == TextFormat::automatic && is_json_lines(input.name, upcoming_.text, options_.field_name()));
  has_seen_json_ = has_seen_json_ || upcoming_.is_json;
  if (options_.format != TextFormat::raw) upcoming_.markers = markers_;
}

// Cuts before the last marker. Without one, cuts early enough that a marker at the end of the text is not split.
size_t PassageReader::cut_plain_text() const {
  const std::string_view text = upcoming_.text;
  const auto found = find_markers(text, upcoming_.markers);
  if (!found.empty() && found.back().first > 0) return found.back().first;
  const size_t begin = found.empty() ? 0 : found.back().second;
  size_t longest = 0;
  for (const std::string& marker : upcoming_.markers) longest = std::max(longest, marker.size());
  size_t end = text.size() - std::min(longest, text.size() - begin);
  while (end > begin && end < text.size() && U8_IS_TRAIL(text[end])) --end;
  const size_t cut = tokenizer_.safe_cut(text.substr(begin, end - begin));
  return cut > 0 ? begin + cut : 0;
}

// Reads until there is a place to cut; absent at the end of the input. Doubling keeps one endless line linear in time.
std::optional<size_t> PassageReader::find_cut() {
  std::string& text = upcoming_.text;
  for (size_t wanted = kPassageBytes;; wanted = 2 * text.size()) {
    if (upcoming_.is_json) wanted = std::min(wanted, kMaxLineBytes);
    while (text.size() < wanted) {
      if (!stream_->append_to(text)) return std::nullopt;
    }
    const size_t cut = upcoming_.is_json ? text.rfind('\n') + 1 : cut_plain_text();
    if (cut > 0) return cut;
    if (upcoming_.is_json && text.size() >= kMaxLineBytes) {
      reject(
          "{}:{}: the line is longer than {} GiB; JSON Lines has one object a line, as `jq -c '.[]'` makes of an array",
          upcoming_.input->name, upcoming_.first_line, kMaxLineBytes >> 30);
    }
  }
}

std::optional<Passage> PassageReader::next() {
  if (!stream_ && inputs_.empty()) {
    if (!options_.field || has_seen_json_) return std::nullopt;
    reject("--field is for JSON Lines, and no input was read as that; remove it, or add --format jsonl");
  }
  if (!stream_) {
    open(inputs_.front());
    inputs_ = inputs_.subspan(1);
  }
  const std::optional<size_t> cut = find_cut();
  Passage passage =
      std::exchange(upcoming_, {.input = upcoming_.input, .is_json = upcoming_.is_json, .markers = upcoming_.markers});
  if (cut) {
    upcoming_.text = passage.text.substr(*cut);
    passage.text.resize(*cut);
    passage.ends_document = std::ranges::any_of(
        passage.markers, [&](const std::string& marker) { return upcoming_.text.starts_with(marker); });
    if (passage.is_json) upcoming_.first_line = passage.first_line + std::ranges::count(passage.text, '\n');
  } else {
    bytes_of_closed_ = bytes_read();
    stream_.reset();
  }
  return passage;
}

void for_each_part(const Passage& passage, const TextOptions& options, FunctionRef<void(const DocumentPart&)> visit) {
  if (!passage.is_json) return for_each_plain_part(passage, visit);
  const std::string field = options.field_name();
  for_each_record(passage, "for plain text, give `lathe data prepare` --format text", [&](Json& record, int64_t line) {
    visit({document_in(record, field, passage.input->name, line), true, line});
  });
}

}  // namespace lathe

// From inputs to documents: each line of a JSON Lines file is one, and so is a plain text file, or what lies between
// its end-of-text markers.
//
// Reading has two steps. One thread at a time cuts the inputs into passages, which is cheap. Any thread then splits a
// passage into documents.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/text/text_stream.h"
#include "data/tokenizer.h"
#include "runtime/base/function_ref.h"

namespace lathe {

// `automatic` looks at the file's extension, or else at its first line. `raw` is plain text that is
// neither checked nor converted.
enum class TextFormat : uint8_t { automatic, text, jsonl, raw };

struct TextOptions {
  TextFormat format = TextFormat::automatic;
  std::optional<std::string> field{};  // of JSON Lines

  std::string field_name() const { return field.value_or("text"); }
};

// Whether TextFormat::automatic reads a file with this name and these first bytes as JSON Lines.
bool is_json_lines(const std::string& name, std::string_view start, const std::string& field);

// The spellings that separate documents in plain text: GPT-2's, and the tokenizer's own. None if it has no id for them.
using Markers = std::vector<std::string>;
inline constexpr const char* kUsualMarker = "<|endoftext|>";
Markers markers_of(const Tokenizer& tokenizer);

// Whole lines of JSON, or a part of a plain text.
struct Passage {
  const TextInput* input = nullptr;
  bool is_json = false;
  std::span<const std::string> markers{};
  bool starts_input = false;
  bool ends_document = true;
  int64_t first_line = 1;  // of JSON
  std::string text{};
};

class PassageReader {
 public:
  static constexpr size_t kPassageBytes = 256 << 10;

  // Plain text is cut only where that changes none of the tokenizer's ids. The arguments must outlive the reader.
  PassageReader(std::span<const TextInput> inputs, const TextOptions& options, const Tokenizer& tokenizer,
                Markers markers)
      : inputs_(inputs), options_(options), tokenizer_(tokenizer), markers_(std::move(markers)) {}

  // Each input gives at least one, which may be empty.
  std::optional<Passage> next();
  // Over all inputs, before decompression.
  int64_t bytes_read() const { return bytes_of_closed_ + (stream_ ? stream_->bytes_read() : 0); }

 private:
  void open(const TextInput& input);
  std::optional<size_t> find_cut();
  size_t cut_plain_text() const;

  std::span<const TextInput> inputs_;  // those not yet opened
  const TextOptions& options_;
  const Tokenizer& tokenizer_;
  Markers markers_;
  std::optional<TextStream> stream_;
  Passage upcoming_;
  int64_t bytes_of_closed_ = 0;
  bool has_seen_json_ = false;
};

// A document, or a part of one.
struct DocumentPart {
  std::string_view text;
  bool starts_document = true;
  int64_t line = 1;  // on which the document starts
};

// Throws InputError, with the file and the line, for a line of JSON that does not hold a document.
void for_each_part(const Passage& passage, const TextOptions& options, FunctionRef<void(const DocumentPart&)> visit);

}  // namespace lathe

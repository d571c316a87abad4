// Measures a JSON text before it is parsed: a tree takes up to 30 times the memory of its text, and copying or printing
// one recurses. nlohmann's callback could tell, but with one its parser takes quadratic time in the size of an object.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lathe {

struct JsonExtent {
  int64_t depth = 0;
  int64_t values = 0;          // an empty list or object counts twice
  int64_t keys_of_object = 0;  // of the largest
};

// Takes any text. Of one that is not JSON, it measures at least the part that a parser would read.
JsonExtent measure_json(std::string_view text);

struct JsonLimits {
  int64_t depth = 32;
  int64_t values = 1 << 25;
  int64_t keys_of_object = values;  // to be lowered for nlohmann::ordered_json, which finds a key by going through all
};

// What is wrong, as in "nested too deeply: 40 levels, and the limit is 32". Empty if the text is within the limits.
std::string json_excess(std::string_view text, const JsonLimits& limits = {});

}  // namespace lathe

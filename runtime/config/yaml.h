#pragma once

#include <string>

#include "runtime/config/node.h"

namespace lathe {

// Parses one YAML document. Origins are "<source>:<line>", or `source` alone if `with_lines` is false.
// Throws InputError for bad syntax, a repeated key, a second document, or a tree past the size limits.
ConfigNode parse_yaml(const std::string& text, const std::string& source, bool with_lines = true);

// Parses a command-line "a.b.c=value", whose value is YAML, into the tree {a: {b: {c: value}}}.
ConfigNode parse_override(const std::string& assignment);

// parse_yaml reads the result back as the same tree. `one_line` gives the flow style: {a: 1, b: [x, y]}.
std::string to_yaml(const ConfigNode& node, bool one_line = false);

}  // namespace lathe

// Decisions that all ranks take together. Each function is collective: all ranks call it, in the same order.
#pragma once

#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "dist/comm/communicator.h"
#include "runtime/base/error.h"
#include "runtime/base/function_ref.h"

namespace lathe {

// Errors that every rank has thrown at the same point, so that the ranks can still talk, and end in good order.
// After any other exception the other ranks may be waiting for this one, which must then abort.
class SharedInputError : public InputError {
 public:
  using InputError::InputError;
};

class SharedFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Failure {
  int status = 1;  // to exit with: 2 for an InputError
  std::string message;
  bool is_shared = false;
};

// Describes the exception that is being handled. Not collective.
Failure current_failure();

// Runs `action` on every rank. If it throws on any, all ranks throw the lowest such rank's error as a shared one,
// which names that rank unless all had the same. The action itself must not communicate.
void agree(Communicator& world, FunctionRef<void()> action);

// The same for an action that rank 0 alone runs.
void on_first_rank(Communicator& world, FunctionRef<void()> action);

// Rank 0's text, on every rank.
std::string from_first_rank(Communicator& world, const std::string& mine);

// Throws a SharedInputError that lists the facts in which some rank differs from rank 0, and ends with `advice`.
void require_same(Communicator& world, const std::map<std::string, std::string>& facts, const std::string& advice);

// Every rank's value, in rank order.
template <class Value>
  requires std::is_trivially_copyable_v<Value>
std::vector<Value> gather_values(Communicator& world, const Value& mine) {
  std::vector<Value> values;
  for (const std::string& bytes : world.all_gather({reinterpret_cast<const char*>(&mine), sizeof(Value)})) {
    std::memcpy(&values.emplace_back(), bytes.data(), sizeof(Value));
  }
  return values;
}

// Several strings as one, for all_gather, and back. Not collective.
std::string pack_strings(const std::vector<std::string>& strings);
std::vector<std::string> unpack_strings(const std::string& packed);

}  // namespace lathe

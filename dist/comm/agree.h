// Decisions that all ranks take together. All functions but current_failure() are collective.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "dist/comm/communicator.h"
#include "runtime/base/error.h"
#include "runtime/base/function_ref.h"

namespace lathe {

// Every rank throws a *shared* error at the same point, so the ranks can still talk and can shut down together.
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
  int status = 1;  // the exit status: 2 for an InputError
  std::string message;
  bool is_shared = false;
};

// Describes the exception that is being handled.
Failure current_failure();

// Runs `action`, which must not communicate, on every rank. If it throws on any, all ranks throw the lowest such
// rank's error as a shared one. The message names that rank, unless all had the same error.
void agree(ProcessGroup& world, FunctionRef<void()> action);

// The same for an action that rank 0 alone runs.
void on_first_rank(ProcessGroup& world, FunctionRef<void()> action);

// The same for a condition that rank 0 alone tests. Every rank gets the answer.
bool first_rank_finds(ProcessGroup& world, FunctionRef<bool()> condition);

// Rank 0's text, on every rank.
std::string from_first_rank(ProcessGroup& world, const std::string& mine);

// If a rank's facts differ from rank 0's, throws a SharedInputError that lists the differences and ends with `advice`.
void require_same(ProcessGroup& world, const std::map<std::string, std::string>& facts, const std::string& advice);

}  // namespace lathe

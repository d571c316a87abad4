#include "dist/comm/agree.h"

#include <algorithm>
#include <new>

#include "runtime/base/require.h"

namespace lathe {

Failure current_failure() {
  try {
    throw;
  } catch (const SharedInputError& error) {
    return {2, error.what(), true};
  } catch (const SharedFailure& error) {
    return {1, error.what(), true};
  } catch (const InputError& error) {
    return {2, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "the system is out of memory"};
  } catch (const std::exception& error) {
    return {1, error.what()};
  }
}

void agree(Communicator& world, FunctionRef<void()> action) {
  std::string mine;  // empty for success; otherwise the status as a digit, and the message
  try {
    action();
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    mine = std::to_string(failure.status) + failure.message;
  }
  const std::vector<std::string> outcomes = world.all_gather(mine);
  const auto failed = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (failed == outcomes.end()) return;

  std::string message = failed->substr(1);
  if (std::ranges::count(outcomes, *failed) < world.size()) {
    message = fmt::format("rank {}: {}", failed - outcomes.begin(), message);
  }
  if (failed->front() == '2') throw SharedInputError(message);
  throw SharedFailure(message);
}

void on_first_rank(Communicator& world, FunctionRef<void()> action) {
  agree(world, [&] {
    if (world.rank() == 0) action();
  });
}

std::string from_first_rank(Communicator& world, const std::string& mine) {
  return world.all_gather(world.rank() == 0 ? mine : "").front();
}

void require_same(Communicator& world, const std::map<std::string, std::string>& facts, const std::string& advice) {
  std::vector<std::string> mine;
  for (const auto& [name, value] : facts) mine.insert(mine.end(), {name, value});
  const std::vector<std::string> first = unpack_strings(from_first_rank(world, pack_strings(mine)));

  struct Values {
    std::string here = "absent";
    std::string at_first = "absent";
  };
  std::map<std::string, Values> by_name;
  for (const auto& [name, value] : facts) by_name[name].here = value;
  for (size_t i = 0; i < first.size(); i += 2) by_name[first[i]].at_first = first[i + 1];
  agree(world, [&] {
    std::string differences;
    for (const auto& [name, values] : by_name) {
      if (values.here == values.at_first) continue;
      differences += fmt::format("{} is {} here and {} on rank 0; ", name, values.here, values.at_first);
    }
    if (!differences.empty()) throw InputError(differences + advice);
  });
}

std::string pack_strings(const std::vector<std::string>& strings) {
  std::string packed;
  for (const std::string& text : strings) packed += fmt::format("{}:{}", text.size(), text);
  return packed;
}

std::vector<std::string> unpack_strings(const std::string& packed) {
  std::vector<std::string> strings;
  for (size_t at = 0; at < packed.size();) {
    const size_t colon = packed.find(':', at);
    strings.push_back(packed.substr(colon + 1, std::stoull(packed.substr(at, colon - at))));
    at = colon + 1 + strings.back().size();
  }
  return strings;
}

}  // namespace lathe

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

void agree(ProcessGroup& world, FunctionRef<void()> action) {
  Failure mine{0, ""};
  try {
    action();
  } catch (const std::exception&) {
    mine = current_failure();
  }
  const std::vector<int> statuses = world.all_gather(mine.status);
  const int64_t failed = std::ranges::find_if(statuses, [](int status) { return status != 0; }) - statuses.begin();
  if (failed == world.size()) return;

  const std::vector<std::string> messages = world.all_gather(mine.message);
  std::string message = messages[failed];
  if (std::ranges::count(messages, message) < world.size()) message = fmt::format("rank {}: {}", failed, message);
  if (statuses[failed] == 2) throw SharedInputError(message);
  throw SharedFailure(message);
}

void on_first_rank(ProcessGroup& world, FunctionRef<void()> action) {
  agree(world, [&] {
    if (world.rank() == 0) action();
  });
}

bool first_rank_finds(ProcessGroup& world, FunctionRef<bool()> condition) {
  bool holds = false;
  on_first_rank(world, [&] { holds = condition(); });
  return world.all_gather(holds).front();
}

std::string from_first_rank(ProcessGroup& world, const std::string& mine) {
  return world.all_gather(world.rank() == 0 ? mine : "").front();
}

void require_same(ProcessGroup& world, const std::map<std::string, std::string>& facts, const std::string& advice) {
  struct Values {
    std::string here = "absent";
    std::string at_first = "absent";
  };
  std::map<std::string, Values> by_name;
  std::vector<std::string> sent;  // name, value, name, value, ...
  for (const auto& [name, value] : facts) {
    by_name[name].here = value;
    if (world.rank() == 0) sent.insert(sent.end(), {name, value});
  }
  const std::vector<std::string> first = world.all_gather(sent).front();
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

}  // namespace lathe

// Processes that exchange small values in host memory: sums, metrics and messages. Each process is a *rank*.
// Every call is *collective*: all ranks make it, in the same order, and it returns when all have.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lathe {

// A type whose bytes mean the same in another process.
template <class T>
concept PlainData =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_convertible_v<T, std::string_view>;

class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Each all_gather returns what every rank passed, in rank order. Lists and texts may differ in length.
  template <PlainData T>
  std::vector<T> all_gather(const T& mine) {
    std::vector<T> all;
    for (const std::string& bytes : all_gather_bytes(bytes_of(&mine, 1))) all.push_back(read<T>(bytes.data()));
    return all;
  }

  template <PlainData T>
  std::vector<std::vector<T>> all_gather(const std::vector<T>& mine) {
    std::vector<std::vector<T>> all;
    for (const std::string& bytes : all_gather_bytes(bytes_of(mine.data(), mine.size()))) {
      std::vector<T>& theirs = all.emplace_back(bytes.size() / sizeof(T));
      std::ranges::copy(bytes, reinterpret_cast<char*>(theirs.data()));
    }
    return all;
  }

  std::vector<std::string> all_gather(std::string_view mine) { return all_gather_bytes(mine); }
  std::vector<std::vector<std::string>> all_gather(const std::vector<std::string>& mine);

  void barrier() { all_gather_bytes(""); }

 protected:
  ProcessGroup(int rank, int size) : rank_(rank), size_(size) {}

 private:
  // The one operation that MPI or NCCL has to supply.
  virtual std::vector<std::string> all_gather_bytes(std::string_view mine) = 0;

  template <class T>
  static std::string_view bytes_of(const T* values, size_t count) {
    return {reinterpret_cast<const char*>(values), count * sizeof(T)};
  }

  template <class T>
  static T read(const char* bytes) {
    T value;
    std::copy_n(bytes, sizeof(T), reinterpret_cast<char*>(&value));
    return value;
  }

  int rank_;
  int size_;
};

}  // namespace lathe

#include "dist/comm/communicator.h"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace lathe {
namespace {

class SingleProcess : public Communicator {
 public:
  SingleProcess() : Communicator(0, 1) {}

  std::unique_ptr<Transfer> exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    if (!sends.empty() || !receives.empty()) throw std::logic_error("a single process has nobody to talk to");
    return std::make_unique<Done>();
  }
  std::vector<std::string> all_gather(const std::string& mine) override { return {mine}; }
  std::string library() const override { return ""; }

 private:
  struct Done : Transfer {
    void wait() override {}
  };
};

}  // namespace

std::unique_ptr<Transfer> Communicator::broadcast(const std::vector<Message>& parts, const RankGroup& group) {
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (const Message& part : parts) {
    if (part.rank != rank_) receives.push_back(part);
    for (int i = 0; part.rank == rank_ && i < group.size; ++i) {
      if (group.member(i) != rank_) sends.push_back({group.member(i), part.data});
    }
  }
  return exchange(sends, receives);
}

std::unique_ptr<Transfer> Communicator::reduce(const std::vector<Message>& /*parts*/) {
  throw std::logic_error("this communicator has no reduce of its own");
}

void Communicator::abort(int status) {
  std::fflush(nullptr);
  std::_Exit(status);
}

Communicator& single_process() {
  static SingleProcess world;
  return world;
}

}  // namespace lathe

#include "tests/emulator/ranks.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "runtime/cuda/open.h"
#include "runtime/host/parallel.h"
#include "runtime/io/file.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/wire.h"
#include "tests/support/temp_dir.h"

namespace lathe::emulator {
namespace {

// sockets[a][b] is a's end of the pair between a and b.
using Sockets = std::vector<std::vector<int>>;

Sockets connect_all(int size) {
  Sockets sockets(size, std::vector<int>(size, -1));
  for (int a = 0; a < size; ++a) {
    for (int b = 0; b < a; ++b) {
      std::array<int, 2> pair{};
      if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()) != 0) fault("cannot make a socket pair");
      sockets[a][b] = pair[0];
      sockets[b][a] = pair[1];
    }
  }
  return sockets;
}

// A rank's death shows only if nobody else holds its ends.
void close_all_but(const Sockets& sockets, int rank) {
  for (int other = 0; other < std::ssize(sockets); ++other) {
    for (const int socket : sockets[other]) {
      if (other != rank && socket >= 0) close(socket);
    }
  }
}

[[noreturn]] void be_rank(const NcclLaunch& launch, const std::filesystem::path& log,
                          const std::function<void(NcclLaunch)>& body) {
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  alarm(120);
  const auto failures = [] {
    return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
  };
  const int inherited = failures();
  int status = kThrew;
  try {
    set_thread_count(1);  // the parent's threads are not here
    settings().gpus = launch.size;
    cuda::select_gpu(launch.rank, launch.size);
    body(launch);
    status = failures() > inherited ? 3 : 0;
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
  std::fflush(nullptr);
  _exit(status);
}

int status_of(pid_t process, int options) {
  int status = 0;
  waitpid(process, &status, options);
  if (WIFSTOPPED(status)) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

std::vector<Ending> run_ranks(int size, const std::function<void(NcclLaunch)>& body) {
  const TempDir folder;
  const Sockets sockets = connect_all(size);
  std::fflush(nullptr);
  std::vector<pid_t> processes(size);
  for (int rank = 0; rank < size; ++rank) {
    processes[rank] = fork();
    if (processes[rank] < 0) fault("cannot start a rank");
    if (processes[rank] > 0) continue;
    close_all_but(sockets, rank);
    for (const int socket : sockets[rank]) wires().emplace_back(socket);
    be_rank({rank, size, folder / "id", 60}, folder / std::to_string(rank), body);
  }
  close_all_but(sockets, -1);

  std::vector<Ending> endings(size);
  for (int rank = 0; rank < size; ++rank) endings[rank].status = status_of(processes[rank], WUNTRACED);
  for (int rank = 0; rank < size; ++rank) {
    if (endings[rank].status < 0) {
      kill(processes[rank], SIGKILL);
      endings[rank].status = status_of(processes[rank], 0);
    }
    endings[rank].output = read_file(folder / std::to_string(rank), 1 << 24);
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), size) << "only logs may remain";
  return endings;
}

void expect_on_ranks(int size, const std::function<void(Communicator&)>& body) {
  int rank = 0;
  for (const Ending& ending : run_ranks(size, [&](const NcclLaunch& launch) { body(*start_nccl(launch)); })) {
    EXPECT_EQ(ending.status, 0) << "rank " << rank << " of " << size << ":\n" << ending.output;
    ++rank;
  }
}

}  // namespace lathe::emulator

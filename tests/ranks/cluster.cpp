#include "tests/ranks/cluster.h"

#include <cstdlib>

#include "dist/checkpoint_store.h"

namespace lathe {
namespace {

std::string checksum_of(const std::filesystem::path& folder, const StoredTensor& tensor) {
  Checksum checksum;
  for (const StoredPiece& piece : tensor.pieces) {
    std::string bytes(piece.count * size_of(tensor.dtype), '\0');
    const int64_t offset = SafetensorsFile(folder / piece.file).entry(piece.key).offset;
    InputFile(folder / piece.file).read(bytes.data(), offset, std::ssize(bytes));
    checksum.update(bytes.data(), std::ssize(bytes));
  }
  return to_string(tensor.shape) + checksum.hex();
}

}  // namespace

bool shell(const std::string& command) { return std::system(("(" + command + ") >/dev/null 2>&1").c_str()) == 0; }

void Cluster::skip_without_mpi() {
#ifdef LATHE_WITH_MPI
  static const bool has_mpirun = shell("mpirun --version | grep 'Open MPI'");
  if (!has_mpirun) GTEST_SKIP() << "Open MPI's mpirun is not installed";
#else
  GTEST_SKIP() << "this build has no MPI";
#endif
}

Launch Cluster::on_ranks(int count, const std::string& prelude, const Words& mpirun_options) {
  const std::string script = "rank=$OMPI_COMM_WORLD_RANK; echo $$ > pid.$rank; " + prelude + "\nexec \"$0\" \"$@\"";
  // Open MPI leaks from plug-ins that it has unloaded, which no suppression can name. The last two only save time:
  // mpirun would look for fast networks, and pause before it kills ranks.
  return {.environment = {"LSAN_OPTIONS=detect_leaks=0", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                          "OMPI_MCA_pml=ob1", "OMPI_MCA_odls_base_sigkill_timeout=0"},
          .launcher = Words{"mpirun", "--oversubscribe", "--timeout", "300", "-np", std::to_string(count)} +
                      mpirun_options + Words{"sh", "-c", script}};
}

pid_t Cluster::process_of(int rank) const { return std::stoi(read("pid." + std::to_string(rank))); }

std::map<std::string, std::string> Cluster::logical_bits(const std::string& run) const {
  const std::filesystem::path folder = CheckpointStore(dir / run / "checkpoints").open_latest().value().folder();
  std::map<std::string, std::string> bits;
  for (const auto& [name, param] : read_manifest(folder).params) {
    bits[name] = checksum_of(folder, param.weights);
    for (const auto& [slot, tensor] : param.state) bits[(name + "/").append(slot)] = checksum_of(folder, tensor);
  }
  return bits;
}

void Cluster::expect_same_bits(const std::string& run, const std::string& expected) const {
  EXPECT_EQ(logical_bits(run), logical_bits(expected));
  for (const char* key : {"step", "tokens", "loss", "grad_norm", "val_loss"}) {
    EXPECT_EQ(column(key, run), column(key, expected)) << key;
  }
}

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace lathe

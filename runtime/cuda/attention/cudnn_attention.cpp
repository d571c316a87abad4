// The only file that sees cuDNN's front end, which is slow to compile.
#include "runtime/cuda/attention/cudnn_attention.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>
#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <stdexcept>
#include <unordered_map>

#include "runtime/base/error.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/shared_library.h"

static_assert(CUDNN_MAJOR >= 9, "an older cuDNN's headers hide those of cuDNN 9; set LATHE_CUDNN=OFF");

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace lathe::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

// NOLINTBEGIN(readability-identifier-naming)
struct Cudnn : SharedLibrary {
  Cudnn() : SharedLibrary("cudnn", CUDNN_MAJOR, "cuDNN 9 (scripts/setup.sh fetches it)") {
    fe::cudnn_dlhandle = handle();
  }
  LATHE_IMPORT(cudnnCreate);
  LATHE_IMPORT(cudnnGetErrorString);
  LATHE_IMPORT(cudnnGetVersion);
  LATHE_IMPORT(cudnnSetStream);
};

struct Nvrtc : SharedLibrary {
  Nvrtc() : SharedLibrary("nvrtc", CUDART_VERSION / 1000, "the CUDA toolkit's NVRTC, which cuDNN needs") {
    preload_neighbour("libnvrtc-builtins.so." + version());
  }
  LATHE_IMPORT(nvrtcVersion);

  std::string version() const {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    return fmt::format("{}.{}", major, minor);
  }
};
// NOLINTEND(readability-identifier-naming)

// cuDNN and its front end open NVRTC and the CUDA runtime by name alone, so we load those first.
void load_libraries() {
  imported<Cudnn>();
  imported<Nvrtc>();
  static const SharedLibrary runtime("cudart", CUDART_VERSION / 1000);
}

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuDNN error in {}: {}", what, imported<Cudnn>().cudnnGetErrorString(status)));
}

// The full message lists every kernel that cuDNN considered, so we shorten it.
void check(fe::error_t status, const char* what) {
  if (status.is_good()) return;
  std::string message = status.get_message().substr(0, 400);
  std::ranges::replace(message, '\n', ' ');
  throw std::runtime_error(fmt::format("cuDNN error in {}: {}", what, message));
}

cudnnHandle_t cudnn_handle() {
  static cudnnHandle_t handle = [] {
    load_libraries();
    cudnnHandle_t created = nullptr;
    check(imported<Cudnn>().cudnnCreate(&created), "starting");
    check(imported<Cudnn>().cudnnSetStream(created, stream()), "starting");
    return created;
  }();
  return handle;
}

// The operands' numbers in a graph.
enum Id : int64_t { q = 1, k, v, o, stats, dq, dk, dv, d_o };

// cuDNN's dimensions are always [B, heads, T, D], and the strides map them to our layout. If `card` is null, the graph
// is for the GPU in use.
std::unique_ptr<Graph> graph_of(int64_t batch, int64_t time, const HeadLayout& layout, float scale, AttentionPass pass,
                                const DescribedCard* card) {
  auto graph = std::make_unique<Graph>();
  if (card != nullptr) {
    const auto properties = std::make_shared<fe::DeviceProperties>();
    check(properties->deserialize({card->properties.begin(), card->properties.end()}), "describing a card");
    graph->set_sm_version(card->architecture).set_device_properties(properties);  // first, as each node copies these
  }
  graph->set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto lay_out = [&](fe::graph::Tensor_attributes& operand, Id id) -> fe::graph::Tensor_attributes& {
    const bool is_lse = id == stats;
    const int64_t heads = id == k || id == v || id == dk || id == dv ? layout.kv_heads : layout.heads;
    const int64_t row = id == o || id == d_o ? layout.key_offset() : layout.width();
    operand.set_uid(id).set_dim({batch, heads, time, is_lse ? 1 : layout.head_dim});
    if (is_lse) return operand.set_stride({heads * time, time, 1, 1}).set_data_type(fe::DataType_t::FLOAT);
    return operand.set_stride({time * row, layout.head_dim, row, 1});
  };
  const auto input = [&](Id id) {
    fe::graph::Tensor_attributes operand;
    return graph->tensor(lay_out(operand, id));
  };
  const auto output = [&](const Operand& operand, Id id) { lay_out(*operand, id).set_output(true); };

  const std::array qkv{input(q), input(k), input(v)};
  if (pass != AttentionPass::forward) {
    const std::array saved{input(o), input(d_o), input(stats)};
    const auto gradients = graph->sdpa_backward(
        qkv[0], qkv[1], qkv[2], saved[0], saved[1], saved[2],
        fe::graph::SDPA_backward_attributes().set_causal_mask(true).set_attn_scale(scale).set_deterministic_algorithm(
            pass == AttentionPass::backward));
    output(gradients[0], dq);
    output(gradients[1], dk);
    output(gradients[2], dv);
  } else {
    const auto results =
        graph->sdpa(qkv[0], qkv[1], qkv[2],
                    fe::graph::SDPA_attributes().set_generate_stats(true).set_causal_mask(true).set_attn_scale(scale));
    output(results[0], o);
    output(results[1], stats);
  }
  return graph;
}

// Takes the heuristic's first choice that runs.
std::unique_ptr<Graph> built_graph(int64_t batch, int64_t time, const HeadLayout& layout, float scale,
                                   AttentionPass pass, const DescribedCard* card = nullptr) {
  load_libraries();
  std::unique_ptr<Graph> graph = graph_of(batch, time, layout, scale, pass, card);
  check(graph->validate(), "describing attention");
  check(graph->build_operation_graph(card != nullptr ? nullptr : cudnn_handle()), "describing attention");
  check(graph->create_execution_plans({fe::HeurMode_t::A}), "choosing attention's kernels");
  check(graph->check_support(), "choosing attention's kernels");
  check(graph->build_plans(), "building attention's kernels");
  return graph;
}

Graph& prepared_graph(const AttentionArgs& args, AttentionPass pass) {
  using Key = std::array<int64_t, 7>;
  static auto* const graphs = new std::map<Key, std::unique_ptr<Graph>>;  // live as long as the device
  const int64_t batch = args.q.size(0);
  const int64_t time = args.q.size(1);
  const HeadLayout layout = layout_of(args);
  std::unique_ptr<Graph>& known = (*graphs)[{batch, time, layout.heads, layout.kv_heads, layout.head_dim,
                                             std::bit_cast<int32_t>(args.scale), static_cast<int>(pass)}];
  if (!known) known = built_graph(batch, time, layout, args.scale, pass);
  return *known;
}

int64_t workspace_bytes(const Graph& graph) {
  int64_t bytes = 0;
  check(graph.get_workspace_size(bytes), "sizing attention's workspace");
  return bytes;
}

// `addresses` holds the gradients' addresses, for a backward pass.
void execute(const AttentionArgs& args, AttentionPass pass, std::unordered_map<int64_t, void*> addresses = {}) {
  Graph& graph = prepared_graph(args, pass);
  Tensor workspace;
  try {
    workspace = Tensor::empty(args.q.device(), {std::max<int64_t>(workspace_bytes(graph), 1)}, DType::u8);
  } catch (const OutOfMemory& error) {
    if (pass != AttentionPass::backward) throw;
    throw OutOfMemory(
        fmt::format("{}. That was cuDNN's workspace, which train.deterministic_attention=false shrinks", error.what()));
  }
  addresses.insert(
      {{q, args.q.raw()}, {k, args.k.raw()}, {v, args.v.raw()}, {o, args.out.raw()}, {stats, args.lse.raw()}});
  check(graph.execute(cudnn_handle(), addresses, workspace.raw()), "attention");
}

}  // namespace

std::string cudnn_front_end_version() {
  return fmt::format("{}.{}.{}", CUDNN_FRONTEND_MAJOR_VERSION, CUDNN_FRONTEND_MINOR_VERSION,
                     CUDNN_FRONTEND_PATCH_VERSION);
}

std::string nvrtc_version() { return imported<Nvrtc>().version(); }

std::string cudnn_version() {
  const size_t code = imported<Cudnn>().cudnnGetVersion();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

void cudnn_attention_forward(const AttentionArgs& args) { execute(args, AttentionPass::forward); }

void cudnn_attention_backward(const AttentionArgs& args, const AttentionGradients& gradients, AttentionPass pass) {
  execute(args, pass,
          {{dq, gradients.dq.raw()}, {dk, gradients.dk.raw()}, {dv, gradients.dv.raw()}, {d_o, gradients.dout.raw()}});
}

int64_t build_cudnn_plan(int64_t batch, int64_t time, const HeadLayout& layout, AttentionPass pass,
                         const DescribedCard& card) {
  return workspace_bytes(*built_graph(batch, time, layout, default_attention_scale(layout.head_dim), pass, &card));
}

}  // namespace lathe::cuda

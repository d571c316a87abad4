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
#include <vector>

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
enum Id : int64_t { q = 1, k, v, o, stats, dq, dk, dv, d_o, max_logits };

// cuDNN's dimensions are always [B, heads, T, D], and the strides map them to our layout.
fe::graph::Tensor_attributes& lay_out(fe::graph::Tensor_attributes& operand, Id id, const CudnnShape& shape) {
  const auto& [batch, time, layout, window] = shape;
  operand.set_uid(id);
  if (id == stats || id == max_logits) {
    operand.set_dim({batch, layout.heads, time, 1}).set_stride({layout.heads * time, time, 1, 1});
    return operand.set_data_type(fe::DataType_t::FLOAT);
  }
  const bool is_value = id == v || id == dv;
  const bool is_output = id == o || id == d_o;
  const int64_t heads = is_value || id == k || id == dk ? layout.kv_heads : layout.heads;
  const int64_t size = is_value || is_output ? layout.value_dim : layout.head_dim;
  const int64_t row = is_output ? heads * size : layout.width();
  return operand.set_dim({batch, heads, time, size}).set_stride({time * row, size, row, 1});
}

// cuDNN's left bound counts the query's own position, as our window does.
template <class Attributes>
Attributes masked_attention(const CudnnShape& shape, float scale) {
  Attributes attributes;
  attributes.set_causal_mask(true).set_attn_scale(scale);
  if (shape.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(shape.window));
  return attributes;
}

// If `card` is null, the graph is for the GPU in use.
std::unique_ptr<Graph> graph_of(const CudnnShape& shape, float scale, AttentionPass pass, const DescribedCard* card) {
  auto graph = std::make_unique<Graph>();
  if (card != nullptr) {
    const auto properties = std::make_shared<fe::DeviceProperties>();
    check(properties->deserialize({card->properties.begin(), card->properties.end()}), "describing a card");
    graph->set_sm_version(card->architecture).set_device_properties(properties);  // first, as each node copies these
  }
  graph->set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto given = [&](Id id) {
    fe::graph::Tensor_attributes operand;
    return graph->tensor(lay_out(operand, id, shape));
  };
  const auto output = [&](const Operand& operand, Id id) { lay_out(*operand, id, shape).set_output(true); };

  const std::array qkv{given(q), given(k), given(v)};
  if (!is_forward(pass)) {
    const std::array saved{given(o), given(d_o), given(stats)};
    const auto gradients = graph->sdpa_backward(qkv[0], qkv[1], qkv[2], saved[0], saved[1], saved[2],
                                                masked_attention<fe::graph::SDPA_backward_attributes>(shape, scale)
                                                    .set_deterministic_algorithm(pass == AttentionPass::backward));
    output(gradients[0], dq);
    output(gradients[1], dk);
    output(gradients[2], dv);
  } else {
    const bool gives_lse = pass == AttentionPass::forward;
    auto attributes = masked_attention<fe::graph::SDPA_attributes>(shape, scale).set_generate_stats(gives_lse);
    if (!gives_lse) attributes.set_logit_max(given(max_logits)).set_score_sum_exp(given(stats));
    const auto results = graph->sdpa(qkv[0], qkv[1], qkv[2], attributes);
    output(results[0], o);
    if (gives_lse) output(results[1], stats);
  }
  return graph;
}

// Takes the heuristic's first choice that runs.
std::unique_ptr<Graph> built_graph(const CudnnShape& shape, float scale, AttentionPass pass,
                                   const DescribedCard* card = nullptr) {
  load_libraries();
  std::unique_ptr<Graph> graph = graph_of(shape, scale, pass, card);
  check(graph->validate(), "describing attention");
  check(graph->build_operation_graph(card != nullptr ? nullptr : cudnn_handle()), "describing attention");
  check(graph->create_execution_plans({fe::HeurMode_t::A}), "choosing attention's kernels");
  check(graph->check_support(), "choosing attention's kernels");
  check(graph->build_plans(), "building attention's kernels");
  return graph;
}

Graph& prepared_graph(const CudnnShape& shape, float scale, AttentionPass pass) {
  static auto* const graphs = new std::map<std::vector<int64_t>, std::unique_ptr<Graph>>;  // live as long as the device
  std::vector<int64_t> key = shape.key(pass);
  key.push_back(std::bit_cast<int32_t>(scale));
  std::unique_ptr<Graph>& known = (*graphs)[key];
  if (!known) known = built_graph(shape, scale, pass);
  return *known;
}

int64_t workspace_bytes(const Graph& graph) {
  int64_t bytes = 0;
  check(graph.get_workspace_size(bytes), "sizing attention's workspace");
  return bytes;
}

// `addresses` holds those that not every pass has.
void execute(const CudnnShape& shape, const AttentionArgs& args, AttentionPass pass,
             std::unordered_map<int64_t, void*> addresses = {}) {
  Graph& graph = prepared_graph(shape, args.scale, pass);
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

void cudnn_attention_forward(const CudnnShape& shape, const AttentionArgs& args) {
  if (!args.max_logits) return execute(shape, args, AttentionPass::forward);
  execute(shape, args, AttentionPass::forward_with_max_logits, {{max_logits, args.max_logits.raw()}});
}

void cudnn_attention_backward(const CudnnShape& shape, const AttentionArgs& args, const AttentionGradients& gradients,
                              AttentionPass pass) {
  execute(shape, args, pass,
          {{dq, gradients.dq.raw()}, {dk, gradients.dk.raw()}, {dv, gradients.dv.raw()}, {d_o, gradients.dout.raw()}});
}

int64_t build_cudnn_plan(const CudnnShape& shape, AttentionPass pass, const DescribedCard& card) {
  return workspace_bytes(*built_graph(shape, default_attention_scale(shape.layout.head_dim), pass, &card));
}

}  // namespace lathe::cuda

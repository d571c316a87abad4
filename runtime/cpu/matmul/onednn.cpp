// bf16 matmuls on the processor's own instructions (AVX-512 BF16 and AMX), through oneDNN's matmul primitive.
#include "runtime/cpu/matmul/tile.h"

#ifdef LATHE_WITH_ONEDNN
#include <array>
#include <atomic>
#include <cmath>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "runtime/base/log.h"
#include "runtime/host/parallel.h"

namespace lathe::cpu {
namespace {

using dnnl::memory;

const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);  // outlives the threads' primitives
  return *cpu;
}

memory::desc layout_of(MatrixView stored, bool transposed, int64_t rows, int64_t cols) {
  return {{rows, cols},
          stored.first.is_fp32() ? memory::data_type::f32 : memory::data_type::bf16,
          transposed ? memory::dims{1, stored.pitch} : memory::dims{stored.pitch, 1}};
}

struct Primitive {
  dnnl::matmul matmul;
  memory::desc scratch;
};

// We supply the scratch memory. Otherwise every cached primitive would keep its own.
Primitive make_primitive(const memory::desc& a, const memory::desc& b, const memory::desc& sums) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc chosen(engine(), a, b, sums, attributes);
#else
  const dnnl::matmul::primitive_desc chosen(dnnl::matmul::desc(a, b, sums), attributes, engine());
#endif
  return {dnnl::matmul(chosen), chosen.scratchpad_desc()};
}

// A self-test on small integers, whose products and sums are exact in any order. The factors' rows lie 96 elements
// apart, and shorter rows are padded with NaN.
bool primitive_is_right(bool a_transposed, bool b_transposed, bool is_dense) {
  constexpr int64_t kSide = 96;
  std::vector<BFloat16> a(kSide * kSide, to_bf16(NAN));
  std::vector<BFloat16> b = a;
  const MatmulTile matmul{.a = {{Values(a.data()), kSide}, a_transposed},
                          .b = {{Values(b.data()), kSide}, b_transposed},
                          .tile = {{0, is_dense ? kSide : 67}, {0, is_dense ? kSide : 70}},
                          .depth = {0, is_dense ? kSide : 81}};
  for (int64_t i = 0; i < matmul.depth.size; ++i) {
    const auto element = [i](int64_t j) { return static_cast<float>((i * i + 3 * i * j + j) % 13 - 6); };
    for (int64_t r = 0; r < matmul.tile.rows.size; ++r) matmul.a.from(r, i).first.set(0, element(r));
    for (int64_t c = 0; c < matmul.tile.cols.size; ++c) matmul.b.from(i, c).first.set(0, element(c + 5));
  }
  std::vector<float> sums(kSide * kSide);
  if (!multiply_with_primitive(matmul, {sums.data(), kSide})) return false;
  for (int64_t r = 0; r < matmul.tile.rows.size; ++r) {
    for (int64_t c = 0; c < matmul.tile.cols.size; ++c) {
      float expected = 0;
      for (int64_t i = 0; i < matmul.depth.size; ++i) {
        expected += matmul.a.from(r, i).first.get(0) * matmul.b.from(i, c).first.get(0);
      }
      if (sums[r * kSide + c] != expected) return false;
    }
  }
  return true;
}

bool self_test_bf16_matmul() {
  constexpr unsigned kNeeded = dnnl_cpu_isa_avx512_core_bf16;  // later sets include its bits
  if ((static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & kNeeded) != kNeeded) return false;
  std::atomic<bool> right = true;
  parallel_for(8, [&](int64_t i, int /*thread*/) {
    if (!primitive_is_right((i & 1) != 0, (i & 2) != 0, (i & 4) != 0)) right = false;
  });
  if (right) return true;
  warn("oneDNN's bf16 matmul failed its self-test on this processor, so bf16 is converted to fp32, which is slower");
  return false;
}

}  // namespace

bool multiply_with_primitive(const MatmulTile& matmul, MatrixView sums) {
  const auto& [rows, cols] = matmul.tile;
  const MatrixView a = matmul.a.from(rows.first, matmul.depth.first);
  const MatrixView b = matmul.b.from(matmul.depth.first, cols.first);
  try {
    const memory::desc a_layout = layout_of(a, matmul.a.transposed, rows.size, matmul.depth.size);
    const memory::desc b_layout = layout_of(b, matmul.b.transposed, matmul.depth.size, cols.size);
    const memory::desc sums_layout = layout_of(sums, false, rows.size, cols.size);

    constexpr size_t kMostPrimitives = 512;  // generation makes new shapes with every token
    thread_local std::map<std::array<int64_t, 7>, Primitive> primitives;
    if (primitives.size() > kMostPrimitives) primitives.clear();
    const auto signed_pitch = [](const Factor& x) { return x.transposed ? -x.stored.pitch : x.stored.pitch; };
    Primitive& primitive = primitives[{rows.size, cols.size, matmul.depth.size, signed_pitch(matmul.a),
                                       signed_pitch(matmul.b), sums.pitch, a.first.is_fp32() ? 1 : 0}];
    if (!primitive.matmul) primitive = make_primitive(a_layout, b_layout, sums_layout);
    struct alignas(64) CacheLine {
      std::array<std::byte, 64> bytes;
    };
    thread_local std::vector<CacheLine> scratch;
    scratch.resize(std::max(scratch.size(), primitive.scratch.get_size() / sizeof(CacheLine) + 1));

    dnnl::stream stream(engine());
    primitive.matmul.execute(stream, {{DNNL_ARG_SRC, memory(a_layout, engine(), a.first.fp32())},
                                      {DNNL_ARG_WEIGHTS, memory(b_layout, engine(), b.first.fp32())},
                                      {DNNL_ARG_DST, memory(sums_layout, engine(), sums.first.fp32())},
                                      {DNNL_ARG_SCRATCHPAD, memory(primitive.scratch, engine(), scratch.data())}});
    stream.wait();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

bool has_bf16_matmul() {
  static const bool usable = self_test_bf16_matmul();
  return usable;
}

}  // namespace lathe::cpu
#else
namespace lathe::cpu {

bool multiply_with_primitive(const MatmulTile& /*matmul*/, MatrixView /*sums*/) { return false; }
bool has_bf16_matmul() { return false; }

}  // namespace lathe::cpu
#endif

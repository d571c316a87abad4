#include "runtime/ops/support.h"

namespace lathe {

Tensor activations(std::string_view op, const Tensor& x) {
  LATHE_REQUIRE(x && is_floating(x.dtype()) && x.dims() > 0 && x.numel() > 0,
                "{}: expected a non-empty fp32 or bf16 tensor, got {}", op, describe(x));
  return contiguous(x);
}

Tensor activations(std::string_view op, const Tensor& x, const Param& param, int64_t width) {
  Tensor checked = activations(op, x);
  const ParamStore& store = param.weights().store();
  LATHE_REQUIRE(x.size(-1) == width && x.dtype() == store.dtype() && &x.device() == &store.device(),
                "{}: expected {} [..., {}] on {}, got {} on {}", op, name_of(store.dtype()), width,
                name_of(store.device().kind()), describe(x), name_of(x.device().kind()));
  return checked;
}

Tensor packed_heads(std::string_view op, const Tensor& qkv, const HeadLayout& layout) {
  LATHE_REQUIRE(layout.kv_heads > 0 && layout.heads > 0 && layout.head_dim > 0 && layout.value_dim > 0 &&
                    layout.heads % layout.kv_heads == 0,
                "{}: {} query heads of size {} cannot share {} key heads", op, layout.heads, layout.head_dim,
                layout.kv_heads);
  LATHE_REQUIRE(qkv.dims() == 3 && qkv.size(2) == layout.width(), "{}: expected [B, T, {}], got {}", op, layout.width(),
                describe(qkv));
  return activations(op, qkv);
}

Tensor flat_ids(std::string_view op, const Tensor& ids, const Device& device) {
  LATHE_REQUIRE(ids && ids.dtype() == DType::i32 && ids.is_contiguous() && ids.numel() > 0 && &ids.device() == &device,
                "{}: expected contiguous int32 ids on {}, got {}", op, name_of(device.kind()), describe(ids));
  return ids.reshaped({-1});
}

Tensor gradient_to_add_to(const Param& param) {
  const GradientTarget target = param.gradient();
  if (!target.accumulate) fill(target.tensor, 0);
  return target.tensor;
}

}  // namespace lathe

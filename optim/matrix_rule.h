// A rule that needs whole matrices. It is handed all units of one shape as a batch, and computes a direction with
// the batched maths of runtime/tensor_math.h, linalg.h and for_each.h, which run on any device.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "optim/rule.h"
#include "optim/scalar.h"
#include "optim/segment.h"
#include "optim/state/storage.h"

namespace lathe {

enum class Decay : uint8_t {
  decoupled,   // p = p - lr (u + wd p)
  after_step,  // p = (p - lr u) (1 - lr wd)
  none,        // p = p - lr u
};

struct Direction {
  Tensor u;  // [n, rows, cols], in fp32 or bf16, with any strides
  float scale = 1;
  Decay decay = Decay::decoupled;
};

// Units that share a shape and slots.
struct ShapeClass {
  std::vector<Piece> pieces;
  SegmentTable table;
  std::vector<SlotStorage> slots;
  DType compute;
};

// n units of one shape, for one step. A vector is a matrix with one column.
class MatrixBatch {
 public:
  MatrixBatch(const ShapeClass& shapes, int64_t first, int64_t count, const Step& step);

  int64_t t() const { return step_.t; }
  // One of the batch's parameters, for its rows(), cols() and is_matrix(). The others may have other roles.
  const ParamInfo& shape() const { return *shapes_.pieces[0].param; }
  // The type that the model trains in.
  DType compute_type() const { return shapes_.compute; }

  // fp32 [n, rows, cols], clipped. It is a copy, which the rule may overwrite.
  const Tensor& grad() const { return grad_; }
  // A slot as fp32 [n, ...], to be changed in place. It starts as zeros, and is stored after the step.
  Tensor slot(const std::string& name);
  // The same for a slot that this step only reads, so that it is not rounded again.
  Tensor read_slot(const std::string& name) const;
  // Stores units [begin, end) of what read_slot() returned, after a change to those alone.
  void store_slot(const std::string& name, const Tensor& values, int64_t begin, int64_t end) const;
  // Standard normal noise like grad(), a function of the seed, the step, the parameter and the element.
  Tensor probe() const;

  bool wants_metrics() const { return step_.metrics != nullptr; }
  // A figure for each unit. Waits for the device.
  void report(const std::string& name, const Tensor& values) const;

  // For the updater: moves the weights and stores the slots.
  void finish(const Direction& direction);

 private:
  size_t index_of(const std::string& name) const;
  const Segment* segments() const { return shapes_.table.on_device().table + first_; }

  const ShapeClass& shapes_;
  int64_t first_;
  const Step& step_;
  Tensor grad_;
  std::vector<Tensor> changed_slots_;
};

// Work that a rule does once in `period` steps of a long run.
struct Cycle {
  int64_t period = 1;
  int64_t heavy_step = 2;  // a step after the first that does this work, while the next one does not
  const char* work = "";
};

// The least arithmetic in one unit's matrix products: a symmetric result or a triangular factor counts half, and
// factorizations are left out.
struct ProductFlops {
  double every_step = 0;
  double once_a_cycle = 0;
  double saved_in_fp32 = 0;  // of every_step, by a method that is not accurate in bf16
};

class MatrixRule : public Rule {
 public:
  virtual Direction direction(MatrixBatch& batch) const = 0;

  // What a step costs. These never affect the result.
  virtual Cycle cycle() const { return {}; }
  virtual ProductFlops product_flops(const ParamInfo& /*param*/) const { return {}; }
  virtual DType product_type(const Device& /*device*/, DType /*compute*/) const { return DType::f32; }

  Granularity granularity(const ParamInfo& /*param*/) const override { return Granularity::matrix; }
  double flops(const ParamInfo& param) const override {
    const ProductFlops products = product_flops(param);
    return Rule::flops(param) + products.every_step + products.once_a_cycle / static_cast<double>(cycle().period);
  }
  std::unique_ptr<Updater> make_updater(const UpdaterSetup& setup) const override;
};

// A slot with an element for each weight.
inline SlotSpec slot_like(const ParamInfo& param, std::string name, SlotKind kind = SlotKind::signed_values) {
  return {std::move(name), kind, {param.rows(), param.cols()}};
}

}  // namespace lathe

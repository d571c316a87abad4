// How rules such as SOAP and Kron cut a matrix into preconditioner blocks, each of which is preconditioned alone.
// "Block" means one of those here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/config/section.h"
#include "runtime/registry.h"
#include "runtime/tensor.h"

namespace lathe {

// `count` blocks of `size` along one side of a matrix, starting at `start`.
struct Cut {
  int64_t start;
  int64_t size;
  int64_t count;
  bool active;  // whether this side is small enough to precondition
};

// A rectangle of equal blocks, which can be treated as one batch. Nothing is padded, so a matrix has up to four:
// the full blocks, the shorter ones along two edges, and the corner.
struct BlockRegion {
  Cut rows;
  Cut cols;
  std::string suffix;  // of its slots' names: "", "_right", "_bottom" or "_corner"

  int64_t blocks() const { return rows.count * cols.count; }
  // From x [n, R, C] to [n blocks, rows.size, cols.size]. It shares x's memory where the layout allows.
  Tensor gather(const Tensor& x) const;
  // The way back.
  void scatter(const Tensor& x, const Tensor& gathered) const;
};

struct Blocking {
  int64_t max_precond_dim;  // a longer side is inactive: it gets no full preconditioner, and is not cut
  int64_t block_size = 0;   // 0: one block

  void read_keys(Section& keys);
  // A vector has one region, with no active side.
  std::vector<BlockRegion> regions(const ParamInfo& param) const;
  // Sums over the active sides of all blocks, where s is that side's length and o the other's.
  struct Volumes {
    double applying = 0;  // s s o
    double squaring = 0;  // s s s
  };
  Volumes volumes(const ParamInfo& param) const;
};

}  // namespace lathe

#include "runtime/cuda/driver/peak_flops.h"

namespace lathe::cuda {
namespace {

// TFLOP/s at boost clock, without sparsity: bf16 on tensor cores with fp32 sums, and fp32 without tensor cores.
struct Card {
  std::string_view name;
  double bf16;
  double fp32;
};

// Names match whole, since a suffix can mean another clock, a laptop part or a slice of the card.
constexpr Card kCards[] = {
    {"NVIDIA A100-SXM4-40GB", 312, 19.5},
    {"NVIDIA A100-SXM4-80GB", 312, 19.5},
    {"NVIDIA A100-PCIE-40GB", 312, 19.5},
    {"NVIDIA A100 80GB PCIe", 312, 19.5},
    {"NVIDIA A10", 125, 31.2},
    {"NVIDIA A40", 149.7, 37.4},
    {"NVIDIA RTX A6000", 154.8, 38.7},
    {"NVIDIA L4", 121, 30.3},
    {"NVIDIA L40S", 362, 91.6},
    {"NVIDIA H100 80GB HBM3", 989.4, 66.9},
    {"NVIDIA H100 PCIe", 756, 51.2},
    {"NVIDIA H100 NVL", 835.5, 60},
    {"NVIDIA H200", 989.4, 66.9},
    {"NVIDIA H200 NVL", 835.5, 60},
    {"NVIDIA B200", 2250, 75},
    {"NVIDIA GeForce RTX 3090", 71, 35.6},
    {"NVIDIA GeForce RTX 4090", 165.2, 82.6},
    {"NVIDIA GeForce RTX 5090", 209.5, 104.8},
};

}  // namespace

std::optional<double> published_peak_flops(std::string_view name, DType type) {
  for (const Card& card : kCards) {
    if (card.name == name && is_floating(type)) return (type == DType::bf16 ? card.bf16 : card.fp32) * 1e12;
  }
  return std::nullopt;
}

}  // namespace lathe::cuda

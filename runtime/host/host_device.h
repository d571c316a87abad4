#pragma once

#include "runtime/device.h"

namespace lathe {

// What the reference and CPU back ends share: ordinary memory, the cast to fp8, and factorizations by LAPACK.
class HostDevice : public Device {
 public:
  std::vector<Library> libraries() const override;
  int64_t available_bytes() const override;

  void upload(void* destination, const void* host_source, int64_t bytes) override;
  void download(void* host_destination, const void* source, int64_t bytes) override;
  void zero(void* destination, int64_t bytes) override;
  void synchronize() override {}

  void fp8_cast(const Fp8Cast& args) override;
  std::vector<Factorized> eigenvectors(const Tensor& q, const Tensor& s) override;
  std::vector<Factorized> orthogonal_factor(const Tensor& q, const Tensor& a) override;
  void solve_triangular(const Tensor& x, const Tensor& u, Side side) override;

 protected:
  explicit HostDevice(DeviceKind kind);
};

}  // namespace lathe

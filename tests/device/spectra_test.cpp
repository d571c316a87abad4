#include "dist/spectra.h"

#include <cmath>
#include <numbers>

#include "tests/support/devices.h"

namespace lathe {
namespace {

class Spectra : public DeviceTest {
 protected:
  // U diag(values) V', where U and V are the first columns of the orthonormal sine transforms of their sizes.
  static Tensor with_singular_values(int64_t rows, int64_t cols, const std::vector<double>& values) {
    const auto basis = [](int64_t size, int64_t i, int64_t k) {
      const auto period = static_cast<double>(size + 1);
      return std::sqrt(2 / period) * std::sin(std::numbers::pi * static_cast<double>((i + 1) * (k + 1)) / period);
    };
    std::vector<float> matrix(rows * cols);
    for (int64_t i = 0; i < rows * cols; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < std::ssize(values); ++k)
        sum += basis(rows, i / cols, k) * values[k] * basis(cols, i % cols, k);
      matrix[i] = static_cast<float>(sum);
    }
    return Tensor::from_floats(device(), {rows, cols}, matrix);
  }
};

// Equal and nearly equal values are those that a few power iterations cannot tell apart.
TEST_P(Spectra, AreAccurateHoweverCloseTheSingularValuesLie) {
  std::vector<double> crowded(24, 2.997);
  crowded[0] = 3;
  const std::vector<std::vector<double>> cases = {{5},     {4, 2, 1},    std::vector(24, 0.5),
                                                  crowded, {1e18, 1e17}, {1e-15, 1e-16}};
  for (const std::vector<double>& values : cases) {
    double stable_rank = 0;
    for (const double value : values) stable_rank += std::pow(value / values[0], 2);
    for (const auto& [rows, cols] : {std::pair{24, 37}, std::pair{37, 24}}) {
      const Spectrum spectrum = spectrum_of(with_singular_values(rows, cols, values));
      EXPECT_NEAR(spectrum.spectral_norm / values[0], 1, 2e-6) << values[0];
      EXPECT_NEAR(spectrum.stable_rank / stable_rank, 1, 4e-6) << values[0];
    }
  }
  EXPECT_NEAR(spectrum_of(with_singular_values(1, 9, {7})).spectral_norm, 7, 1e-5);
}

TEST_P(Spectra, AZeroMatrixHasNoStableRankAndADivergedOneNothing) {
  const Spectrum zero = spectrum_of(Tensor::zeros(device(), {3, 4}));
  EXPECT_EQ(zero.spectral_norm, 0);
  EXPECT_TRUE(std::isnan(zero.stable_rank));
  for (const double bad : {INFINITY, NAN}) {
    const Spectrum diverged = spectrum_of(with_singular_values(3, 4, {bad}));
    EXPECT_TRUE(std::isnan(diverged.spectral_norm) && std::isnan(diverged.stable_rank));
  }
}

LATHE_ON_EVERY_DEVICE(Spectra);

}  // namespace
}  // namespace lathe

// ns_coefficients as three numbers.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>

#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

// U diag(first, second) V', with U = (3, 4; -4, 3) / 5, and V' the first two rows of the identity.
std::vector<float> with_singular_values(double first, double second, int64_t cols) {
  std::vector<float> matrix(2 * cols);
  matrix[0] = static_cast<float>(0.6 * first);
  matrix[1] = static_cast<float>(0.8 * second);
  matrix[cols] = static_cast<float>(-0.8 * first);
  matrix[cols + 1] = static_cast<float>(0.6 * second);
  return matrix;
}

// The speedrun's quintic, the classic cubic, and a quintic that is nearly that cubic. A wide matrix takes most rounds
// on its Gram matrix. The singular values 1023 and 64 have the norm 1025.
TEST(NewtonSchulz, ATripleMapsEachSingularValueByItsPolynomial) {
  for (const auto& [a, b, c] : {std::array{2.0, -1.5, 0.5}, {1.5, -0.5, 0.0}, {1.5, -0.5, 1e-7}}) {
    for (const int rounds : {1, 4, 12}) {
      std::array expected{1023 / 1025.0, 64 / 1025.0};
      for (int round = 0; round < rounds; ++round) {
        for (double& s : expected) s = a * s + b * s * s * s + c * s * s * s * s * s;
      }
      for (const int64_t cols : {2, 8}) {
        for (const std::string precision : {"fp32", "bf16"}) {
          const std::string keys =
              fmt::format("{{name: muon, lr: 1, ns_steps: {}, ns_coefficients: [{}, {}, {}], ns_precision: {}}}",
                          rounds, a, b, c, precision);
          OptimizerRig rig(open_device(DeviceKind::cpu), keys, {{.name = "w", .shape = {2, cols}}});
          rig.step([&](const auto&... /*unused*/) { return with_singular_values(-1023, -64, cols); });
          EXPECT_TRUE(is_close(rig.values(), with_singular_values(expected[0], expected[1], cols),
                               precision == "fp32" ? 1e-5 : 3e-2))
              << keys << ", " << cols << " columns";
        }
      }
    }
  }
}

TEST(NewtonSchulz, ATripleResolvesToItsNumbersHoweverTheyAreWritten) {
  Section keys(parse_yaml("{name: scion, ns_coefficients: [2.0, -15e-1, +.5]}", "test"));
  read_optimizer_config(keys);
  EXPECT_TRUE(mentions(to_yaml(keys.resolved(), true), {"ns_coefficients: [2, -1.5, 0.5]"}));
}

TEST(NewtonSchulz, RefusesAListThatIsNoStableTriple) {
  const auto error = [](const std::string& list) {
    return input_error_of([&] { parse_optimizer_config("{name: muon, ns_coefficients: " + list + "}"); });
  };
  EXPECT_TRUE(mentions(error("[2, -1.5]"), {"optimizer.ns_coefficients", "three numbers"}));
  EXPECT_TRUE(mentions(error("[2, x, 0.5]"), {"optimizer.ns_coefficients.b = x is not a number"}));
  EXPECT_TRUE(mentions(error("[2, -1.5, null]"), {"three numbers"}));
  for (const char* unstable : {"[2, 1.5, 0.5]", "[2, -3, 0]", "[0, 0, 0]"}) {
    EXPECT_TRUE(mentions(error(unstable), {"drives a singular value"})) << unstable;
  }
  EXPECT_EQ(error("[3.4445, -4.7750, 2.0315], ns_steps: 100"), "no error");
}

}  // namespace
}  // namespace lathe

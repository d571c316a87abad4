#include "tests/support/compare.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.h"
#include "runtime/dtype.h"

namespace lathe {

double norm_of(const std::vector<float>& x) {
  double sum = 0;
  for (const double value : x) sum += value * value;
  return std::sqrt(sum);
}

std::vector<float> difference(const std::vector<float>& a, const std::vector<float>& b) {
  std::vector<float> result(a.size());
  for (size_t i = 0; i < a.size(); ++i) result[i] = a[i] - b.at(i);
  return result;
}

testing::AssertionResult is_close(const std::vector<float>& got, const std::vector<float>& expected, double tolerance) {
  if (got.size() != expected.size())
    return testing::AssertionFailure() << got.size() << " values, not " << expected.size();
  double error_squares = 0;
  double expected_squares = 0;
  double largest = 0;
  double worst_error = 0;
  size_t worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(expected[i])) continue;
    const double error = std::abs(static_cast<double>(got[i]) - expected[i]);
    if (!std::isfinite(error))
      return testing::AssertionFailure() << "element " << i << " is " << got[i] << ", not " << expected[i];
    error_squares += error * error;
    expected_squares += static_cast<double>(expected[i]) * expected[i];
    largest = std::max<double>(largest, std::abs(expected[i]));
    if (error > worst_error) {
      worst_error = error;
      worst = i;
    }
  }
  if (error_squares <= tolerance * tolerance * expected_squares && worst_error <= 4 * tolerance * largest) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "relative error " << std::sqrt(error_squares / expected_squares) << " (limit "
                                     << tolerance << "); element " << worst << " of " << got.size() << " is "
                                     << got[worst] << ", not " << expected[worst];
}

testing::AssertionResult same_bits(const std::vector<float>& got, const std::vector<float>& expected) {
  if (got.size() != expected.size())
    return testing::AssertionFailure() << got.size() << " values, not " << expected.size();
  for (size_t i = 0; i < got.size(); ++i) {
    if (bits_of(got[i]) != bits_of(expected[i])) {
      return testing::AssertionFailure() << "element " << i << " is " << got[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

std::string input_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

testing::AssertionResult mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) == std::string::npos)
      return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
  }
  return testing::AssertionSuccess();
}

}  // namespace lathe

// y = scale (x / reference)^exponent, by least squares in the logarithms.
#pragma once

#include <vector>

#include "apps/report/bootstrap.h"

namespace lathe {

struct Reading {
  double x = 0;
  Measure y{};
};

struct PowerLaw {
  Measure exponent;
  double scale = 0;
  double reference = 1;

  double at(double x) const;
};

// Over the readings that have a value. The exponent has a refusal instead if they are too few or too close.
PowerLaw fit_power_law(const std::vector<Reading>& readings, double reference);

}  // namespace lathe

// The singular values of weight matrices, in two numbers.
#pragma once

#include <map>

#include "dist/data_parallel.h"

namespace lathe {

struct Spectrum {
  double spectral_norm = 0;  // the largest singular value
  double stable_rank = 0;    // the sum of their squares over the largest square; NaN for a zero matrix
};

// Of an fp32 matrix, to about six digits whatever its singular values. Both are NaN if its norm is not finite.
Spectrum spectrum_of(const Tensor& matrix);

// By the index of each parameter that is a matrix, from its most precise copy. A stack of experts has the largest of
// their spectral norms, and the mean of their stable ranks. All ranks call it together, and get the same result.
std::map<int, Spectrum> measure_spectra(const Weights& weights, const DataParallel& parallel);

}  // namespace lathe

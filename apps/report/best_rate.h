// The best learning rate, between those tried: the lowest point of a parabola in log lr through the best trial and its
// two neighbours. Only trials whose other searched values are the winner's count.
#pragma once

#include "apps/report/comparison.h"

namespace lathe {

// `with_noise` gives a trial's loss its draws. No value and no refusal if the arm does not search optimizer.lr.
Measure best_rate(const Entry& entry, FunctionRef<Measure(double loss)> with_noise);

}  // namespace lathe

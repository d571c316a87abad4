// A run's figures against the step. Each has the training loss on top, with its spikes marked.
#pragma once

#include <string>
#include <vector>

#include "apps/report/history.h"
#include "apps/report/page.h"

namespace lathe {

// "layers", which also has the noise scale, and one for each diagnostic of parameters; or, without diagnostics, "loss".
std::vector<Figure> history_figures(const History& history, const std::string& subtitle);

// "2 loss spikes, at steps 120 and 455".
std::string describe_spikes(const std::vector<Spike>& spikes);

}  // namespace lathe

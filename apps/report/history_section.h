// The part of the page that shows single runs: those with diagnostics, and those whose loss spiked.
#pragma once

#include <string>

#include "apps/report/comparison.h"
#include "apps/report/output.h"

namespace lathe {

// Returns HTML, or "" if there is no such run, and adds its figures to `files`. Of a sweep it takes each arm's best
// trials and the diverged ones.
std::string history_section(const Findings& findings, ReportFiles& files);

}  // namespace lathe

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/choices.h"
#include "data/dataset.h"

namespace lathe {

struct Session;

// By metric name: first val_loss, the plain mean over the sets, and then val_loss_<name> for each named set. The same
// follow in bits per byte, as val_bpb and val_bpb_<name>, for the sets whose tokenizer is known. Last come a
// benchmark's val_acc, val_acc_norm and val_acc_token.
using ValidationLosses = std::vector<std::pair<std::string, double>>;

inline bool is_bits_per_byte(const std::string& metric) { return metric.starts_with("val_bpb"); }

// The mean cross-entropy per token. The ranks share the micro-batches. The result is absent if `cancelled` returns
// true between two micro-batches, which it must do on all ranks or on none.
std::optional<double> mean_loss(Session& session, const Batch& samples, const std::function<bool()>& cancelled = {});

// The same for each set, and the accuracies on any `choices`. A session with an optimizer uses its evaluation weights.
std::optional<ValidationLosses> validate(Session& session, const std::vector<ValidationSet>& sets,
                                         const std::optional<ChoiceSet>& choices = {},
                                         const std::function<bool()>& cancelled = {});

}  // namespace lathe

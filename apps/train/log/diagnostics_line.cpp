#include "apps/train/log/diagnostics_line.h"

#include <fmt/core.h>

namespace lathe {

LogLine diagnostics_line(int64_t step, int64_t tokens, const Diagnostics& diagnostics) {
  LogLine line = {{"step", step}, {"tokens", tokens}};
  line["layers"]["activation_rms"] = diagnostics.layers.activation_rms;
  line["layers"]["max_logit"] = diagnostics.layers.max_logit;
  for (const ParamDiagnostics& param : diagnostics.params) {
    LogLine& values = line["params"][param.name];
    if (param.update_over_weight) values["update_over_weight"] = *param.update_over_weight;
    if (param.spectral_norm) values["spectral_norm"] = *param.spectral_norm;
    if (param.stable_rank) values["stable_rank"] = *param.stable_rank;
  }
  if (const auto& noise = diagnostics.noise) {
    line["noise"] = {{"gradient_square", noise->gradient_square},
                     {"trace", noise->trace},
                     {"scale", noise->trace / noise->gradient_square}};
  }
  return line;
}

// TensorBoard groups its charts by what precedes a tag's first slash.
std::string diagnostics_as_scalars(std::string_view text) {
  LogLine line = parse_log_line(text);
  LogLine scalars = LogLine::object();
  const auto add = [&](const LogLine& values, const std::string& prefix, const std::string& suffix) {
    if (!values.is_structured()) return;
    for (const auto& item : values.items()) {
      if (item.value().is_primitive()) scalars[fmt::format("{}{}{}", prefix, item.key(), suffix)] = item.value();
    }
  };
  for (const auto& by_layer : line["layers"].items())
    add(by_layer.value(), fmt::format("layers/{}/", by_layer.key()), "");
  for (const auto& param : line["params"].items()) add(param.value(), "", "/" + param.key());
  add(line["noise"], "noise/", "");
  return scalars.dump();
}

}  // namespace lathe

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "apps/plan/report.h"
#include "apps/terminal.h"
#include "apps/train/log/summary.h"
#include "apps/train/session.h"
#include "runtime/base/function_ref.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Larger worlds get only the smallest, mean and largest of each column.
constexpr size_t kMaxRanksListed = 16;

constexpr const char* kNothingFits =
    "no layout fits; raise --world-size, to a number of ranks that can share train.batch_size,\n"
    "or lower train.seq_len, or narrow optimizer.state_dtype";

constexpr std::array kColumns = {"weights", "gradients", "state", "activations", "memory", "update FLOPs", "received"};
constexpr size_t kFlopsColumn = 5;
using Row = std::array<double, kColumns.size()>;

Row row_of(const RankForecast& rank) {
  const auto real = [](int64_t bytes) { return static_cast<double>(bytes); };
  return {real(rank.param_bytes),    real(rank.grad_bytes), real(rank.state_bytes),   real(rank.temporary_bytes()),
          real(rank.memory_bytes()), rank.optimizer_flops,  real(rank.received_bytes)};
}

std::string table_line(const std::string& label, FunctionRef<std::string(size_t column)> cell) {
  std::string line = fmt::format("{:<8}", label);
  for (size_t column = 0; column < kColumns.size(); ++column) line += fmt::format("{:>14}", cell(column));
  return line + "\n";
}

std::string numbers_line(const std::string& label, const Row& row) {
  return table_line(label, [&](size_t i) {
    return i == kFlopsColumn ? fmt::format("{:.3g}", row[i]) : format_bytes(static_cast<int64_t>(row[i]));
  });
}

std::string table(const std::vector<RankForecast>& ranks) {
  std::string text = table_line("rank", [](size_t i) -> std::string { return kColumns[i]; });
  Row least = row_of(ranks[0]);
  Row most = least;
  Row mean{};
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Row row = row_of(ranks[rank]);
    if (ranks.size() <= kMaxRanksListed) text += numbers_line(std::to_string(rank), row);
    for (size_t i = 0; i < row.size(); ++i) {
      least[i] = std::min(least[i], row[i]);
      most[i] = std::max(most[i], row[i]);
      mean[i] += row[i] / static_cast<double>(ranks.size());
    }
  }
  if (ranks.size() == 1) return text;
  if (ranks.size() > kMaxRanksListed)
    text += numbers_line("min", least) + numbers_line("mean", mean) + numbers_line("max", most);
  return text +
         table_line("max/mean", [&](size_t i) { return fmt::format("{:.2f}", mean[i] > 0 ? most[i] / mean[i] : 1); });
}

std::string describe_card(const Card& card) {
  return labelled("card", fmt::format("{}, {} to a node: {}, less a reserve of {}, leaves {}", card.driver_name,
                                      card.node_size, format_bytes(card.memory_bytes()),
                                      format_bytes(card.reserve_bytes()), format_bytes(card.usable_bytes())));
}

std::string describe_assumptions(const Card& card) {
  return labelled(
      "assumed",
      fmt::format("{:.0f}% of the peak FLOP/s; {:.0f}% of {} GB/s to memory, {} within a node and {} beyond it;\n"
                  "even routing; work hides {:.0f}% of the transfers beside it",
                  100 * kFlopsEfficiency, 100 * kBandwidthEfficiency, card.memory_bandwidth, card.node_bandwidth,
                  card.network_bandwidth, 100 * kOverlap));
}

std::string in_seconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.{}f} ms", 1e3 * seconds, seconds > 0 && seconds < 0.01 ? 2 : 0);
  return fmt::format("{:.{}f} s", seconds, seconds < 100 ? 2 : 0);
}

std::string describe_fit(const CardForecast& on_card, const std::vector<RankForecast>& ranks) {
  const int rank = fullest_rank(ranks);
  const std::string needs = fmt::format("rank {} needs the most, {}", rank, format_bytes(ranks[rank].memory_bytes()));
  if (on_card.fits) return "yes: " + needs;
  if (on_card.instead.empty()) return fmt::format("no: {}, and {}", needs, kNothingFits);
  const FoundLayout& instead = on_card.instead[0];
  return fmt::format("no: {}. With these overrides it needs {}, and --search lists others:\n{}", needs,
                     format_bytes(instead.memory_bytes), fmt::join(instead.overrides, " "));
}

std::string describe_time(const StepTime& time, double tokens) {
  return fmt::format(
      "an estimate: {}, or {:.0f} tokens/s on each rank\n{} of compute, {} of bubble, {} of exposed traffic and {} of "
      "update",
      in_seconds(time.total()), tokens / time.total(), in_seconds(time.compute), in_seconds(time.bubble),
      in_seconds(time.traffic), in_seconds(time.update));
}

}  // namespace

int64_t PlanReport::traffic_bytes() const {
  int64_t bytes = 0;
  for (const RankForecast& rank : ranks) bytes += rank.received_bytes;
  return bytes;
}

std::string PlanReport::text() const {
  const TrainConfig& train = config.train;
  std::string text = labelled("device", fmt::format("{}, {}", name_of(platform.device), name_of(platform.precision)));
  text += labelled("ranks", fmt::format("{}; {}", plan.world_size(), describe_sharding(plan)));
  if (plan.grid.pipeline > 1)
    text += labelled("cuts", fmt::format("before layers [{}]", fmt::join(cuts_of(config), ", ")));
  text += labelled("model", describe_model(config, registry));
  text += labelled("optimizer", describe_optimizer(config, registry));
  text += labelled("batch",
                   fmt::format("{} x {} tokens, in micro-batches of {}{}{}", train.batch_size, train.seq_len,
                               train.micro_batch_size, train.recompute ? ", recomputed" : "", describe_ramp(train)));
  text += "\n" + table(ranks) + "\n";
  if (const int64_t workspace = attention_workspace_bytes(config, platform); workspace > 0) {
    text += labelled("attention", format_bytes(workspace) + " of the activations are cuDNN's workspace");
  }
  text += labelled("traffic", fmt::format("{} a step, over all ranks{}", format_bytes(traffic_bytes()),
                                          plan.grid.is_data_parallel() ? "" : ", in weights and gradients alone"));
  text += labelled("limit", fmt::format("the largest segment that cannot be cut is {} elements of {}",
                                        format_count(plan.largest_piece_elements),
                                        registry.params()[plan.largest_piece_param].name));
  if (!on_card) return text;
  const double tokens = static_cast<double>(train.tokens_per_step()) / plan.world_size();
  return text + "\n" + describe_card(on_card->card) + labelled("fits", describe_fit(*on_card, ranks)) +
         labelled("step", describe_time(on_card->time, tokens)) + describe_assumptions(on_card->card);
}

std::string SearchReport::text() const {
  std::string text = describe_card(card);
  if (layouts.empty()) return text + labelled("fits", kNothingFits);
  const auto row = [](const auto&... cells) { return fmt::format("{:>9}{:>9}{:>9}{:>9}{:>9}{:>10}  {}\n", cells...); };
  text +=
      describe_assumptions(card) + "\n" + row("step", "compute", "bubble", "traffic", "update", "memory", "overrides");
  for (const auto& [overrides, memory_bytes, time] : layouts) {
    text += row(in_seconds(time.total()), in_seconds(time.compute), in_seconds(time.bubble), in_seconds(time.traffic),
                in_seconds(time.update), format_bytes(memory_bytes), fmt::to_string(fmt::join(overrides, " ")));
  }
  return text + fmt::format("\nEvery time is an estimate, for {} x {} tokens on {} rank{}.\n", config.train.batch_size,
                            config.train.seq_len, world_size, world_size == 1 ? "" : "s");
}

std::string list_owners(const ShardPlan& plan, const Registry& registry) {
  std::string text = fmt::format("{:<5} {:>12} {:>12}  parameter\n", "rank", "first", "elements");
  std::string replicas;
  for (const Domain& domain : plan.domains) {
    if (domain.kind == Domain::Kind::look_up) continue;
    for (const Assignment& part : domain.assignments) {
      const ParamInfo& param = registry.params()[part.param];
      for (int run = 0; run < domain.runs; ++run) {
        text += fmt::format("{:<5} {:>12} {:>12}  {}\n",
                            domain.stage * plan.grid.data_parallel + part.owner * domain.runs + run,
                            param.numel() / domain.runs * run + part.first, part.count, param.name);
      }
    }
    const std::string note =
        fmt::format("every {} ranks{}, another replica owns the same{}\n", domain.shard_size * domain.runs,
                    plan.grid.pipeline > 1 ? " of a stage" : "", domain.runs > 1 ? " experts" : "");
    if (domain.replicas > 1 && !replicas.ends_with(note)) replicas += note;
  }
  return text + replicas;
}

}  // namespace lathe

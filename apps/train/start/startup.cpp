#include "apps/train/start/startup.h"

#include <algorithm>

#include "apps/train/log/metrics.h"
#include "apps/train/log/summary.h"
#include "apps/train/signals.h"
#include "apps/train/start/branch.h"
#include "apps/train/start/requeue.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

void say_nothing_to_do(const RunConfig& config, const RunFolder& folder, int64_t step) {
  if (folder.has_status(RunStatus::running) || folder.has_status(RunStatus::failed)) {  // it died after its last save
    folder.set_status(RunStatus::stopped);
  }
  if (step >= config.train.steps) {
    print_line(fmt::format("{} is already finished, at step {}; add --restart to train it again", config.out, step));
  } else {
    print_line(fmt::format(
        "{} is already at step {} of {}; raise train.stop_after, or set it to null, to continue, or add --restart",
        config.out, step, config.train.steps));
  }
}

void warn_unless_exportable(const ModelConfig& model) {
  try {
    hf_family_of(model);
  } catch (const InputError& error) {
    warn(fmt::format("`lathe export` will refuse this model: {}", error.what()));
  }
}

}  // namespace

Startup::Startup(const TrainOptions& given, Ranks& launched)
    : options(given),
      ranks(launched),
      config(load_run_config(options.config, options.overrides, !options.restart)),
      folder(config.out) {
  const int64_t trace_steps = options.trace ? options.trace_steps.value_or(10) : 0;
  device_ = &ranks.join(config, config.out,
                        {{"--restart", options.restart ? "given" : "absent"},
                         {"--force", options.force ? "given" : "absent"},
                         {"--trace-steps", std::to_string(trace_steps)}});
  if (options.trace) trace.emplace(*options.trace, trace_steps, ranks.world());
  restarts_ = options.restart && !is_requeued_onto(folder, ranks.world());
  if (options.restart && !restarts_) print_line("this job has been requeued, so it continues the run that it began");
  open_data();
  find_starting_point();
}

void Startup::open_data() {
  agree(ranks.world(), [&] {
    settle_batch(config, ranks.world().size());
    use_kept_tokenizer(config, restarts_);
    data = open_run_data(config);
  });
  std::map<std::string, std::string> checksums = data.checksums();
  if (data.choices) checksums["train.eval_choices"] = data.choices->checksum();
  require_same(ranks.world(), checksums, "those are checksums, so give all ranks the same data");
}

void Startup::find_starting_point() {
  Communicator& world = ranks.world();
  on_first_rank(world, [&] { folder.claim(); });
  if (ranks.is_first()) stop_file_.emplace(folder.path());
  from.emplace(config, folder, restarts_, world);
  agree(world, [&] {
    // A run keeps its precision when it moves to another device.
    if (config.train.precision == PrecisionChoice::automatic) config.train.precision = from->precision();
    precision_ = settle_precision(config, device_->kind());
    from->settle(data, options.force);
  });
  const int64_t step = from->position().step;
  owes_validation = from->resumes() && !data.validation.empty() && first_rank_finds(world, [&] {
                      return MetricsLog::awaits_validation(folder, step, step >= config.train.steps);
                    });
}

// A run at its last step may still lack the status `finished`. Only the loop sets that, since it checks the weights.
bool Startup::report_if_done() {
  const int64_t step = from->position().step;
  if (step < config.train.last_step() || owes_validation) return false;
  const auto is_finished = [&] { return folder.has_status(RunStatus::finished); };
  if (step >= config.train.steps && !first_rank_finds(ranks.world(), is_finished)) return false;
  if (trace) warn("no step is taken, so no trace is written");
  on_first_rank(ranks.world(), [&] { say_nothing_to_do(config, folder, step); });
  return true;
}

void Startup::load_model() {
  Communicator& world = ranks.world();
  std::string memory;
  agree(world, [&] {
    session.emplace(config, world);
    session->model.set_document_mask(config.train.end_of_text);
    from->check_weights(session->weights.registry());
    memory = session->require_memory(*device_, precision_, ranks.sharing_memory());
  });
  if (ranks.is_first()) {
    print_text(describe_run(config, data, from->position(), session->weights.registry(), *device_, world, session->plan,
                            memory));
  }
  warn_unless_exportable(config.model);
  session->allocate(*device_, precision_);
  from->load(session->weights, *session->optimizer);
}

BatchShare Startup::share_at(int64_t position) const {
  const RunPosition& start = from->position();
  const int64_t tokens = start.tokens + (position - start.samples) * config.train.seq_len;
  BatchShare share{config.train.batch_sizes().after(tokens), {}};
  const int64_t size = config.train.micro_batch_size;
  for (const int64_t j : session->parallel->share_of(share.size / size)) share.rows.push_back({j * size, size});
  return share;
}

void Startup::begin() {
  Communicator& world = ranks.world();
  const RunPosition& at = from->position();
  // Large data is checked only as it is read, so the first batch is read before anything is deleted.
  agree(world, [&] {
    probe = read_batch(*data.training.source, data.training.order, at.samples, config.train.micro_batch_size);
    read_rows(*data.training.source, data.training.order, at.samples, share_at(at.samples).rows);
  });

  catch_stop_signals();
  on_first_rank(world, [&] {
    if (restarts_) folder.clear();
    const int64_t steps = std::max(config.train.steps, at.step);
    const int64_t tokens = config.train.batch_sizes().tokens_after(at.tokens, steps - at.step);
    folder.begin(config.yaml(), {at.step, device_, &world, data.sources(), from->changes(), this_job(), steps, tokens,
                                 at.optimizer_from_step});
    folder.keep_tokenizer(config.data.tokenizer);
    if (from->parent()) inherit_metrics(*from->parent(), at.step, folder);
  });
}

}  // namespace lathe

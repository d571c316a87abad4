#include "dist/replay.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "dist/data_parallel.h"
#include "optim/groups.h"
#include "optim/optimizer.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

std::string tensor_name(const char* kind, int64_t step, const ParamInfo& param) {
  return fmt::format("{}/{}/{}", kind, step, param.name);
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(static_cast<double>(a[i]) - b[i], 2);
  return std::sqrt(squares);
}

// One micro-batch, whose backward pass meets the parameters last to first.
void give_gradients(DataParallel& parallel, const std::vector<Param>& handles,
                    FunctionRef<void(size_t param, const Tensor& gradient)> write) {
  ParamStore& store = handles[0].weights().store();
  parallel.backward(1, [&](int64_t /*micro_batch*/) {
    for (size_t i = handles.size(); i-- > 0;) {
      write(i, handles[i].gradient().tensor);
      store.gradient_ready(handles[i].buffer());
    }
    return Tensor::zeros(store.device(), {});
  });
}

}  // namespace

ReplayCase::ReplayCase(const std::filesystem::path& path) : path_(path.string()), file_(path) {
  optimizer_ = parse_yaml(metadata("optimizer"), path_, false);
  ConfigNode numbers = ConfigNode::mapping();
  for (const char* key : {"steps", "tolerance", "weights"}) {
    if (file_.metadata().contains(key)) numbers.set(key, ConfigNode::scalar(metadata(key))).origin = path_;
  }
  Section keys(numbers, "metadata");
  metadata("steps");
  keys.read("steps", steps_, kPositive);
  keys.read("tolerance", tolerance_, kNonNegative);
  size_t weights = 0;
  keys.read_choice("weights", weights, {"train", "eval"});
  shows_evaluation_weights_ = weights == 1;
  if (file_.metadata().contains("lr_factors")) read_lr_factors();
  read_params();
  check_tensors();
  if (has_expected_values_) metadata("tolerance");
}

const std::string& ReplayCase::metadata(const std::string& key) const {
  const auto found = file_.metadata().find(key);
  if (found == file_.metadata().end()) {
    reject("{}: the metadata lacks `{}`; a case needs optimizer, params and steps, and a tolerance for expected values",
           path_, key);
  }
  return found->second;
}

void ReplayCase::read_lr_factors() {
  const ConfigNode list = parse_yaml(metadata("lr_factors"), path_, false);
  if (list.kind != ConfigNode::Kind::list || std::ssize(list.children) != steps_) {
    reject("{}: metadata.lr_factors must be a list with a number for each of the {} steps", path_, steps_);
  }
  for (const ConfigNode& factor : list.children) {
    ConfigNode one = ConfigNode::mapping();
    one.set("lr_factors", factor).origin = path_;
    Section keys(one, "metadata");
    if (!keys.has("lr_factors")) keys.reject("lr_factors", "holds a null; give a number for each step");
    keys.read("lr_factors", lr_factors_.emplace_back(), between(0, 1e30));
  }
}

void ReplayCase::read_params() {
  ConfigNode root = ConfigNode::mapping();
  root.set("params", parse_yaml(metadata("params"), path_, false));  // JSON is YAML
  Section top(root, "metadata");
  Registry registry;
  for (Section* keys : top.children("params")) {
    ParamInfo param;
    int64_t batch_dims = 0;
    keys->read("name", param.name);
    keys->read_enum("role", param.role, role_names());
    keys->read("heads", param.heads, kPositive);
    keys->read("batch_dims", batch_dims, between(0, kMaxDims));
    keys->finish();
    if (!keys->has("name") || !keys->has("role")) keys->reject("", "needs a name and a role");
    param.batch_dims = static_cast<int>(batch_dims);
    param.shape = file_.entry("init/" + param.name).shape;
    try {
      registry.add_buffer(Registry::kResidentBlock, {param});
    } catch (const std::invalid_argument& error) {
      reject("{}: {}", path_, error.what());
    }
    params_.push_back(param);
  }
  if (params_.empty()) reject("{}: metadata.params lists no parameter; list each with its name and role", path_);
}

void ReplayCase::check_tensors() {
  std::set<std::string> known;
  const auto check = [&](const std::string& name, const Shape& shape, bool required) {
    if (!required && !file_.entries().contains(name)) return false;
    const SafetensorsFile::Entry& entry = file_.entry(name);
    if (entry.dtype != DType::f32 || entry.shape != shape) {
      reject("{}: tensor {} is {} {}; it must be fp32 {}", path_, name, name_of(entry.dtype), to_string(entry.shape),
             to_string(shape));
    }
    return known.insert(name).second;
  };
  for (const ParamInfo& param : params_) {
    check("init/" + param.name, param.shape, true);
    for (int64_t step = 1; step <= steps_; ++step) {
      check(tensor_name("grad", step, param), param.shape, true);
      has_noise_ |= check(tensor_name("noise", step, param), param.shape, false);
      has_expected_values_ |= check(tensor_name("param", step, param), param.shape, false);
      check(tensor_name("hessian", step, param), param.shape, false);
      if (param.role == Role::query) check(tensor_name("max_logit", step, param), {param.heads}, false);
    }
  }
  for (const auto& [name, entry] : file_.entries()) {
    if (!known.contains(name)) {
      reject("{}: tensor {} belongs to none of the listed parameters and {} steps; correct the metadata or remove it",
             path_, name, steps_);
    }
  }
}

// The values of a tensor that only some optimizers need.
std::vector<float> ReplayCase::needed(const char* kind, int64_t step, const ParamInfo& param) const {
  const std::string name = tensor_name(kind, step, param);
  if (!file_.entries().contains(name)) {
    reject("{}: there is no tensor {}, which this optimizer needs; record it, or change the optimizer", path_, name);
  }
  std::vector<float> values = file_.read(name, open_device(DeviceKind::cpu)).to_floats();
  if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) {
    reject("{}: tensor {} is not finite; no optimizer is given such values", path_, name);
  }
  return values;
}

MaxLogits ReplayCase::max_logits(int64_t step) const {
  MaxLogits logits;
  for (const ParamInfo& param : params_) {
    if (param.role == Role::query) logits.push_back(needed("max_logit", step, param));
  }
  return logits;
}

// The case has the estimate E. For a batch of one token, the Hessian pass that gives it has the gradient sqrt(E).
void ReplayCase::replay_hessian(int64_t step, Optimizer& optimizer, DataParallel& parallel,
                                const std::vector<Param>& handles) const {
  Weights& weights = handles[0].weights();
  const std::vector<ParamSettings> settings = param_settings(optimizer.config(), weights.registry());
  std::vector<Tensor> roots;
  roots.reserve(params_.size());
  for (size_t i = 0; i < params_.size(); ++i) {
    const bool is_due = settings[i].part != nullptr && settings[i].part->wants_hessian(step);
    std::vector<float> values = is_due ? needed("hessian", step, params_[i]) : std::vector<float>(params_[i].numel());
    for (float& value : values) value = std::sqrt(value);
    roots.push_back(Tensor::from_floats(weights.store().device(), params_[i].shape, values));
  }
  give_gradients(parallel, handles, [&](size_t i, const Tensor& gradient) { copy_into(gradient, roots[i]); });
  if (!optimizer.update_hessian(1)) {
    reject("{}: hessian/{}/ has a negative value, or a sum that overflows fp32; an estimate is a square", path_, step);
  }
}

std::vector<ReplayCheck> ReplayCase::run(const OptimizerConfig& config, Device& device,
                                         const ReplayOptions& options) const {
  Weights weights;
  std::vector<Param> handles;
  handles.reserve(params_.size());
  for (const ParamInfo& param : params_) handles.push_back(weights.add_block(param.name).add(param));
  const ShardPlan plan = plan_shards(weights.registry(), config, options.dist, options.world->size());
  DataParallel parallel(weights, *options.world, plan, device, {});
  ParamStore& store = weights.store();
  for (const Shard& shard : store.shards())
    file_.read_into(shard.value(), "init/" + params_[shard.param].name, shard.first);
  store.values_replaced();

  Optimizer optimizer(config, weights, options.seed);
  if (has_noise_) {
    optimizer.set_probe_source(
        [&](const ParamInfo& param, int64_t step) { return file_.read(tensor_name("noise", step, param), device); });
  }

  std::vector<ReplayCheck> checks;
  for (int64_t step = 1; step <= steps_; ++step) {
    give_gradients(parallel, handles, [&](size_t i, const Tensor& gradient) {
      file_.read_into(gradient, tensor_name("grad", step, params_[i]));
    });
    StepOptions recorded{.lr_factor = lr_factors_.empty() ? 1 : lr_factors_[step - 1]};
    if (config.qk_clip > 0) recorded.max_logits = max_logits(step);
    if (const StepResult result = optimizer.step(recorded); result.skipped) {
      reject("{}: grad/{}/{} is not finite, or its squared norm overflows fp32; no optimizer is given such a gradient",
             path_, step, result.non_finite_param);
    }
    const auto check_all = [&] {
      for (size_t i = 0; i < params_.size(); ++i) {
        const std::string name = tensor_name("param", step, params_[i]);
        const int block = weights.registry().buffers()[handles[i].buffer()].block;
        store.acquire(block, Pass::forward);
        if (options.on_param) options.on_param(step, {params_[i].name, handles[i].value()});
        const std::vector<float> got = handles[i].value().to_floats();
        store.release(block);
        if (!file_.entries().contains(name)) continue;
        const std::vector<float> expected = file_.read(name, device).to_floats();
        const double missed = distance(got, expected);
        const double moved = distance(file_.read("init/" + params_[i].name, device).to_floats(), expected);
        const double error = missed == 0 ? 0 : missed / moved;
        checks.push_back({step, params_[i].name, error, error <= tolerance_});
      }
    };
    shows_evaluation_weights_ ? optimizer.with_evaluation_weights(check_all) : check_all();
    if (optimizer.wants_hessian()) replay_hessian(step, optimizer, parallel, handles);
  }
  return checks;
}

}  // namespace lathe

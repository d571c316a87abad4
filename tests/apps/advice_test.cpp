// Follows the advice that an error gives, as read from the message, and expects the error to be gone.
#include <fmt/core.h>
#include <fmt/ranges.h>

#include <regex>

#include "apps/terminal.h"
#include "apps/train/config_file.h"
#include "apps/train/session.h"

#include "tests/apps/workspace.h"

namespace lathe {
namespace {

constexpr const char* kNoError = "no error";

Words split(const std::string& text, const std::regex& separator) {
  return {std::sregex_token_iterator(text.begin(), text.end(), separator, -1), {}};
}

// Each fix that the message spells out, as overrides. "It" is the first key that the message names.
std::vector<Words> fixes_in(const std::string& message) {
  static const std::regex key(R"([a-z]+\.[a-z_.]*[a-z](?= ))"), clause(", or "), item(", | or "), also(" and ");
  static const std::regex values(
      R"((?:use(?: at most)?|(?:set |lower )?(\S+) to) ((?:(?:\d+|null|\[.*\])(?:, | or )?)+))");
  static const std::regex assignments(R"((?:set|give|remove it with) (\S+=[^ ,]+(?: and \S+=[^ ,]+)*))");
  static const std::regex removal(R"(^remove (it|the key|\S+\.\S+)(?: or .*)?$)"),
      replaced(R"(in place of ([a-z_.]+))");
  std::smatch found;
  std::regex_search(message, found, key);
  const std::string subject = found.str();
  const auto named = [&](const std::string& word) { return word.find('.') == std::string::npos ? subject : word; };

  std::vector<Words> fixes;
  for (const std::string& text : split(message.substr(message.find("; ") + 2), clause)) {
    const Words dropped = std::regex_search(text, found, replaced) ? Words{found.str(1) + "=null"} : Words{};
    if (std::regex_search(text, found, assignments)) {
      fixes.push_back(split(found.str(1), also) + dropped);
    } else if (std::regex_search(text, found, removal)) {
      fixes.push_back({named(found.str(1)) + "=null"});
    } else if (std::regex_search(text, found, values)) {
      for (const std::string& value : split(found.str(2), item)) {
        fixes.push_back(Words{named(found.str(1)) + "=" + value} + dropped);
      }
    }
  }
  return fixes;
}

// Returns how many fixes it followed: none if `mistake` is not refused.
size_t follow(const Words& mistake, const std::function<void(const Words&)>& attempt) {
  const std::string message = input_error_of([&] { attempt(mistake); });
  if (message == kNoError) return 0;
  const std::vector<Words> fixes = fixes_in(message);
  EXPECT_FALSE(fixes.empty()) << message;
  for (const Words& fix : fixes) {
    EXPECT_EQ(input_error_of([&] { attempt(mistake + fix); }), kNoError)
        << fmt::format("{}\n{}\nfollowed with {}", fmt::join(mistake, " "), message, fmt::join(fix, " "));
  }
  return fixes.size();
}

TEST(Advice, OnHeadsHoldsForEveryKindOfAttention) {
  const auto read = [](const Words& overrides) {
    Section keys(*parse_overrides(overrides).find("model"), "model");
    read_model_config(keys, {.vocab_size = 256, .seq_len = 16});
  };
  size_t followed = 0;
  for (const char* arch : {"gpt2", "llama", "gpt_neox", "deepseek_v3"}) {
    for (const auto& [dim, heads] : {std::pair{16, 3}, {20, 4}, {15, 2}, {4, 4}, {2, 6}}) {
      for (const char* more : {"kv_heads=null", "kv_heads=2", "kv_heads=5", "head_dim=1", "head_dim=7", "rope_dim=6"}) {
        if (std::string(arch) == "gpt2" && std::string(more) == "rope_dim=6") continue;
        followed += follow({fmt::format("model.arch={}", arch), fmt::format("model.dim={}", dim),
                            fmt::format("model.heads={}", heads), fmt::format("model.{}", more)},
                           read);
      }
    }
  }
  EXPECT_GT(followed, 100U);
}

struct Mistake {
  std::string overrides;
  size_t fixes;  // that the message must spell out
  int ranks = 1;
};

const std::vector<Mistake>& mistakes() {
  static const std::vector<Mistake> all = {
      {"model.heads=3", 5},
      {"model.rope_dim=5", 2},
      {"model.max_seq_len=4", 1},
      {"model.arch=gpt2 model.rope_theta=100", 2},
      {"model.arch=nanogpt model.init_std=0.1", 2},
      {"model.arch=deepseek_v3 model.moe.experts=8 model.moe.routing_bias=false", 2},
      {"model.arch=deepseek_v3 model.base_dim=8", 1},
      {"model.layers=2 model.moe.dense_layers=1 model.moe.layers=[1,0]", 1},
      {"model.moe.dense_hidden=8", 1},
      {"model.local_layers=[1,0]", 1},
      {"model.qk_norm_kind=plain", 1},
      {"model.logit_cap_kind=sqrt", 1},
      {"model.query_growth.every=4", 1},
      {"model.rope_scaling.beta_fast=3", 1},
      {"train.micro_batch_size=3", 3},
      {"train.master_weights=false", 1},
      {"train.batch_size=6 train.micro_batch_size=2", 4, 2},
      {"train.batch_size=6", 2, 4},
      {"schedule.name=wsd schedule.warmup_steps=8", 1},
      {"schedule.name=wsd schedule.warmup_fraction=0.9", 1},
      {"train.steps=8 train.batch_ramp.from=2 train.batch_ramp.tokens=1000", 1},
      {"schedule.fallback.name=constant", 1},
      {"optimizer.fallback.lr=0.1", 1},
      {"optimizer.qk_clip_alpha=0.3", 1},
      {"optimizer.qk_clip=10 model.arch=qwen3", 1},
      {"optimizer.graft.name=adamw optimizer.graft.lr=1", 1},
      {"optimizer.name=sgd optimizer.nesterov=true optimizer.momentum=0", 1},
      {"optimizer.name=mars optimizer.max_norm=0 optimizer.clip_scope=global", 1},
      {"optimizer.name=cautious optimizer.cautious_mask=false", 1},
      {"optimizer.weight_decay=0 optimizer.cautious_decay=true", 1},
      {"optimizer.name=schedule_free optimizer.weight_ema=0.9", 1},
      {"optimizer.name=prodigy optimizer.graft.name=adamw", 1},
      {"optimizer.name=sophia model.mtp.layers=1", 1},
      {"dist.pipeline_chunks=2", 1},
      {"dist.expert_capacity=3", 1},
      {"dist.zero_stage=0 dist.shard_size=2", 1, 2},
      {"dist.shard_size=3", 3, 4},
      {"dist.pipeline=3", 2, 4},  // one layer cannot fill 4 stages
      {"dist.pipeline=4", 2, 4},  // nor do 3 divide the ranks
      {"dist.pipeline=3 dist.pipeline_chunks=2", 1, 4},
      {"model.layers=2 dist.pipeline=2 dist.pipeline_chunks=4", 1, 2},
      {"dist.pipeline=2 dist.pipeline_cuts=[7]", 1, 2},
      {"dist.expert_parallel=2", 1, 2},
      {"dist.expert_parallel=3", 1, 4},
      {"dist.expert_parallel=3 model.moe.experts=6", 2, 4},
      {"dist.expert_parallel=4 model.moe.experts=6", 2, 4},
  };
  return all;
}

using AdviceOnARun = Workspace;

TEST_F(AdviceOnARun, LeadsToOneThatCanBePlanned) {
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  for (const Mistake& mistake : mistakes()) {
    // A fix goes into the same layer as the mistake, as it does when a file is edited.
    const auto plan = [&](const Words& overrides) {
      RunConfig config = load_run_config(dir / "tiny.yaml", Words{"model.vocab_size=256"} + overrides);
      settle_batch(config, mistake.ranks);
      settle_precision(config, DeviceKind::cpu);
      Weights weights;
      const Transformer model(config.model, weights);
      check_optimizer_fits_model(config, weights.registry());
      plan_run(config, model, weights.registry(), mistake.ranks);
    };
    EXPECT_EQ(follow(split(mistake.overrides, std::regex(" ")), plan), mistake.fixes) << mistake.overrides;
  }
}

TEST_F(AdviceOnARun, OffersToForceOnlyWhatCanBeContinued) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=4"})));
  for (const char* change :
       {"model.dim=32", "optimizer.name=lion", "optimizer.state_dtype=int8", "optimizer.lr=0.02"}) {
    const std::string advice = train({change}).err;
    const auto offers = [&](const char* way) { return advice.find(way) != std::string::npos; };
    if (offers("train.resume_from")) {
      EXPECT_TRUE(succeeds(train({change, "out=branch", "train.resume_from=run", "--restart"})));
    }
    EXPECT_EQ(offers("--force"), train({change, "--force"}).status == 0) << advice;
  }
}

}  // namespace
}  // namespace lathe

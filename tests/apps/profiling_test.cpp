// lathe bench, and train's --trace and --find-nan.
#include <algorithm>

#include "apps/bench/thread_bound.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

// The objects of a list inside `all`, such as "ops".
std::vector<Record> list_in(const Record& all, const std::string& list) {
  std::vector<Record> items;
  for (std::string prefix; prefix = list + "." + std::to_string(items.size()) + ".", all.has(prefix + "name");) {
    Record& item = items.emplace_back();
    for (auto at = all.numbers.lower_bound(prefix); at != all.numbers.end() && at->first.starts_with(prefix); ++at) {
      item.numbers[at->first.substr(prefix.size())] = at->second;
    }
    item.texts["name"] = all.texts.at(prefix + "name");
  }
  return items;
}

std::vector<Record> named(std::vector<Record> items, const std::string& name) {
  std::erase_if(items, [&](const Record& item) { return item.texts.at("name") != name; });
  return items;
}

class Profiling : public Workspace {
 protected:
  Outcome bench(const Words& arguments) const {
    return lathe(
        Words{"bench", "tiny.yaml", "device=reference", "model.vocab_size=256", "data.train=absent", "--seconds", "0"} +
        arguments);
  }

  Record bench_json(const Words& arguments) const {
    const Outcome outcome = bench(arguments + Words{"--json"});
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0);
  }

  std::vector<Record> trace_events() const {
    std::string text = read("trace.json");
    std::erase(text, '\n');
    return list_in(parse_json_lines(text).at(0), "traceEvents");
  }
};

TEST(ThreadBound, EachTaskGoesToTheFirstFreeThread) {
  EXPECT_EQ(seconds_on_threads({3, 1, 1, 4}, 1), 9);
  EXPECT_EQ(seconds_on_threads({3, 1, 1, 4}, 2), 6);
  EXPECT_EQ(seconds_on_threads({3, 1, 1, 4}, 64), 4);
}

TEST_F(Profiling, BenchBoundsTheSpeedUpOnMoreThreadsThanItHas) {
  const Words small = {
      "bench",     "tiny.yaml", "model={vocab_size: 256, heads: 2}", "train={seq_len: 128, batch_size: 4}",
      "--seconds", "0"};
  const Outcome outcome = lathe(small + Words{"device=cpu", "--threads", "64", "--json"});
  ASSERT_TRUE(succeeds(outcome));
  const Record report = parse_json_lines(outcome.out).at(0);
  EXPECT_EQ(report["threads"], 64);
  double alone = 0;
  double bound = 0;
  for (const Record& op : list_in(report, "ops")) {
    EXPECT_GE(op["bound_ms"], op["serial_ms"]);
    alone += op["one_thread_ms"];
    bound += op["bound_ms"];
  }
  EXPECT_NEAR(report["speed_up_bound"], alone / bound, 1e-4 * alone / bound);
  EXPECT_GE(named(list_in(report, "ops"), "attention backward").at(0)["tasks"], 64);
  EXPECT_TRUE(mentions(lathe(small + Words{"device=cpu", "--threads", "8"}).out, {"is serial", "on 8", "a bound"}));
  EXPECT_TRUE(fails(2, bench({"--threads", "8"}), {"--threads", "device=cpu"}));
}

TEST_F(Profiling, BenchAccountsForTheWholeStepAndItsProducts) {
  const Record report = bench_json({"train.micro_batch_size=2"});
  const std::vector<Record> ops = list_in(report, "ops");
  double ms = 0;
  for (const Record& op : ops) ms += op["ms"];
  EXPECT_NEAR(ms, report["step_ms"], 1e-4 * ms);

  // 64 tokens of width 16, through SwiGLU's three matrices of 32 x 16, in two micro-batches.
  const Record mlp = named(ops, "feed_forward").at(0);
  EXPECT_EQ(mlp["flops"], 2 * 64 * 3 * 32 * 16);
  EXPECT_NEAR(mlp["calls"], 2, 1e-6);
  EXPECT_GE(mlp["floor_ms"], 0.999e3 * mlp["flops"] / report["product_flops_per_s"]);
  EXPECT_EQ(named(ops, "feed_forward backward").at(0)["flops"], 2 * mlp["flops"]);
  EXPECT_EQ(named(ops, "head_loss").at(0)["flops"], 3 * 2 * 64 * 16 * 256);
  EXPECT_GT(named(ops, "optimizer").at(0)["floor_ms"], 0);
  EXPECT_EQ(report["system_allocations"], 0);
  EXPECT_FALSE(exists("run"));
}

TEST_F(Profiling, BenchCountsAnOptimizersPeriodicWork) {
  const Outcome outcome = bench({"optimizer={name: soap, precondition_frequency: 50}"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_NE(outcome.out.find("a refresh in every 50 steps"), std::string::npos) << outcome.out;
}

TEST_F(Profiling, BenchPrintsATableAndRefusesBadInput) {
  const Outcome table = bench({});
  ASSERT_TRUE(succeeds(table));
  for (const char* part : {"measured ceilings", "x floor", "attention backward", "tokens/s"}) {
    EXPECT_NE(table.out.find(part), std::string::npos) << part;
  }
  EXPECT_TRUE(fails(2, bench({"model.dimm=3"}), {"model.dimm"}));
  EXPECT_TRUE(fails(2, bench({"model={layers: 4000, dim: 16384, heads: 128}"}), {"memory"}));
  EXPECT_TRUE(fails(2, lathe({"bench", "absent.yaml"}), {"absent.yaml"}));
  EXPECT_TRUE(
      fails(2, lathe({"train", "tiny.yaml"}, {.environment = {"LATHE_CPU_GEMM=mkl"}}), {"LATHE_CPU_GEMM", "builtin"}));
}

TEST_F(Profiling, ATraceHoldsTheFirstStepsAndChangesNothing) {
  ASSERT_TRUE(succeeds(train({"--trace", "trace.json", "--trace-steps", "5", "--find-nan"})));
  const std::vector<Record> events = trace_events();
  const std::vector<Record> steps = named(events, "step");
  ASSERT_EQ(steps.size(), 5);
  EXPECT_EQ(named(events, "validation").size(), 1);
  EXPECT_EQ(named(events, "save").size(), 1);
  const std::vector<Record> backward = named(events, "attention backward");
  ASSERT_EQ(backward.size(), 5);
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_GT(backward[i]["ts"], steps[i]["ts"]);
    EXPECT_LT(backward[i]["ts"] + backward[i]["dur"], steps[i]["ts"] + steps[i]["dur"]);
  }
  ASSERT_TRUE(succeeds(train({"out=plain"})));
  expect_same_run("run", "plain");
}

TEST_F(Profiling, AShortRunWritesItsTraceAtTheEnd) {
  ASSERT_TRUE(succeeds(train({"--trace", "trace.json", "train.stop_after=3"})));
  EXPECT_EQ(named(trace_events(), "step").size(), 3);
}

TEST_F(Profiling, ATraceThatCannotBeWrittenIsRefusedBeforeTheRun) {
  EXPECT_TRUE(fails(2, train({"--trace", "absent/trace.json"}), {"--trace", "absent"}));
  EXPECT_TRUE(fails(2, train({"--trace", "."}), {"--trace", "not a file"}));
  EXPECT_TRUE(fails(2, train({"--trace-steps", "3"}), {"--trace FILE"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(Profiling, FindNanNamesTheOpAndTheBlock) {
  const Words diverging{"optimizer={name: sgd, lr: 1e30}", "train.grad_clip=0"};
  EXPECT_TRUE(fails(1, train(diverging), {"diverged", "--find-nan"}));
  EXPECT_TRUE(fails(1, train(diverging + Words{"--find-nan", "--restart", "--trace", "trace.json"}),
                    {"first appears in the forward pass of", " in blocks.0"}));
  EXPECT_GE(named(trace_events(), "step").size(), 2);
}

}  // namespace
}  // namespace lathe

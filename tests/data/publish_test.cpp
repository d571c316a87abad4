// The commands that write a folder: it is whole or absent, whatever happens meanwhile.
#include "data/prepare/staging_folder.h"
#include "tests/data/data_workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

using Publish = DataWorkspace;

TEST_F(Publish, AFolderThatAKillLeftAsideIsPutBack) {
  ASSERT_TRUE(succeeds(prepare({"train.txt", "--out", "set"})));
  const auto before = snapshot(".");
  dir.write("set.partial/staging.lock", "");
  dir.write("set.partial/new/manifest.json", "");
  fs::rename(dir / "set", dir / "set.partial/replaced");
  EXPECT_TRUE(fails(2, prepare({"absent.txt", "--out", "set", "--force"}), {"no file matches"}));
  EXPECT_EQ(snapshot("."), before);
}

TEST_F(Publish, AnExportKeepsOutOfItsTwinsWayAndFollowsAKilledOne) {
  ASSERT_TRUE(succeeds(train()));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "alone"})));
  {
    const StagingFolder twin(dir / "model", "--to", StagingFolder::Use::add);
    dir.write("model.partial/new/model.safetensors", "the twin's");
    EXPECT_TRUE(fails(2, lathe({"export", "run", "--to", "model"}), {"--to", "another lathe process"}));
    EXPECT_EQ(read("model.partial/new/model.safetensors"), "the twin's");
    EXPECT_FALSE(exists("model"));
  }
  for (const char* name :
       {"model.partial/staging.lock", "model.partial/new/model.safetensors", "given/.lathe.partial/staging.lock",
        "given/.lathe.partial/new/config.json", "given/model.safetensors"}) {
    dir.write(name, "");
  }
  for (const std::string folder : {"model", "given"}) {
    ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", folder})));
    EXPECT_TRUE(read(folder + "/model.safetensors") == read("alone/model.safetensors"));
    EXPECT_FALSE(exists(folder + ".partial") || exists(folder + "/.lathe.partial"));
  }
}

TEST_F(Publish, NoExportHoldsAWeightThatIsNotFinite) {
  ASSERT_TRUE(succeeds(train()));
  ASSERT_TRUE(succeeds(lathe({"export", "run", "--to", "source"})));
  const std::string weights = read("source/model.safetensors");
  const auto with_last_weight = [&](uint32_t bits, const std::string& type) {
    dir.write("source/model.safetensors", weights.substr(0, weights.size() - 4) + little_endian(bits, 4));
    return lathe({"export", "source", "--to", "model", "--dtype", type});
  };
  EXPECT_TRUE(fails(2, with_last_weight(0x7fc00000, "fp32"), {"nan"}));
  EXPECT_TRUE(fails(2, with_last_weight(0xff800000, "fp32"), {"-inf"}));
  EXPECT_TRUE(fails(2, with_last_weight(0x7f7fffff, "bf16"), {"diverged"}));  // the largest fp32
  EXPECT_FALSE(exists("model") || exists("model.partial"));
}

TEST_F(Publish, AReportThatCannotBeWrittenLeavesTheOneBeforeWhole) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=4"})));
  ASSERT_TRUE(succeeds(lathe({"report", "run"})));
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot(".");
  const Launch all_but_the_page{.max_file_bytes = std::ssize(read("run/report.html")) * 9 / 10};
  EXPECT_TRUE(fails(1, lathe({"report", "run"}, all_but_the_page), {"cannot write"}));
  EXPECT_TRUE(fails(1, lathe({"report", "run", "--to", "new"}, all_but_the_page), {"cannot write"}));
  EXPECT_EQ(snapshot("."), before);
}

}  // namespace
}  // namespace lathe

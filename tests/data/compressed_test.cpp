#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "tests/data/data_workspace.h"

namespace lathe {
namespace {

std::string gzipped(const std::string& text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string zstd_packed(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

using Compressed = DataWorkspace;

TEST_F(Compressed, StreamsAreUnpackedToTheirEndWhateverTheName) {
  const std::string first = sentences(20'000, 1);
  const std::string second = sentences(20'000, 2).substr(0, 3 << 16);  // whole chunks
  for (const auto pack : {gzipped, zstd_packed}) {
    EXPECT_TRUE(text_of("a.txt", pack(first) + pack("") + pack(second)) == first + second);
    EXPECT_TRUE(text_of("a.txt", pack(second)) == second);
  }
  EXPECT_EQ(text_of("a.jsonl.gz", gzipped(json_line("one") + json_line("two"))), "onetwo");
  EXPECT_EQ(text_of("a.json.zst", zstd_packed(json_line("one") + json_line("two"))), "onetwo");
}

TEST_F(Compressed, StandardInputIsUnpackedToo) {
  dir.write("in", gzipped(json_line("one") + json_line("two")));
  ASSERT_TRUE(succeeds(prepare({"-", "--out", "set", "--val-fraction", "0"}, piping("in"))));
  EXPECT_EQ(text_in("set/train_"), "onetwo");
}

TEST_F(Compressed, ACutOrDamagedFileIsRefused) {
  for (const auto pack : {gzipped, zstd_packed}) {
    const std::string packed = pack(sentences(2000, 1));
    EXPECT_TRUE(mentions(text_of("a.z", packed.substr(0, packed.size() - 1)), {"status 2", "a.z", "cut short"}));
    EXPECT_TRUE(mentions(text_of("a.z", packed + "and more text"), {"status 2", "a.z", "damaged"}));
  }
  std::string wrong_crc = gzipped("some text");
  wrong_crc[wrong_crc.size() - 8] ^= 1;
  EXPECT_TRUE(mentions(text_of("a.gz", wrong_crc), {"status 2", "a.gz", "damaged"}));
}

}  // namespace
}  // namespace lathe

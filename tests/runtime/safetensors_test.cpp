#include "runtime/io/safetensors.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/random_tensor.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

Device& cpu() { return open_device(DeviceKind::cpu); }

std::string file_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

TEST(Safetensors, WritesTheDocumentedBytes) {
  const TempDir dir;
  const FileDigest digest = write_safetensors(
      dir / "x", {{"a", Tensor::from_floats(cpu(), {1}, std::vector{1.0f}, DType::bf16)}}, {{"k", "v"}});
  const std::string header = R"({"__metadata__":{"k":"v"},"a":{"data_offsets":[0,2],"dtype":"BF16","shape":[1]}})";
  EXPECT_EQ(read_file(dir / "x", 1000), file_bytes(header, "\x80\x3f"));
  EXPECT_EQ(digest, digest_file(dir / "x"));
}

TEST(Safetensors, ReadsBackWholeTensorsAndRanges) {
  const TempDir dir;
  const Tensor large = random_tensor(cpu(), {3, 400000}, 1);  // more than one transfer
  const Tensor ids = random_ids(cpu(), {2, 2}, 100, 1);
  write_safetensors(dir / "x", {{"narrow", random_tensor(cpu(), {3}, 2, DType::bf16)},
                                {"large", large},
                                {"ids", ids},
                                {"none", Tensor::empty(cpu(), {0})}});
  const SafetensorsFile file(dir / "x");
  EXPECT_TRUE(same_bits(file.read("large", cpu()).to_floats(), large.to_floats()));
  EXPECT_EQ(file.read("ids", cpu()).to_ints(), ids.to_ints());
  EXPECT_EQ(file.entry("large").offset % 4, 0);
  const Tensor row = Tensor::empty(cpu(), {400000});
  file.read_into(row, "large", 800000);
  EXPECT_TRUE(same_bits(row.to_floats(), large.at(2).to_floats()));
  EXPECT_TRUE(mentions(input_error_of([&] { file.read_into(row, "large", 800001); }), {"cannot fill"}));
  EXPECT_TRUE(mentions(input_error_of([&] { file.entry("other"); }), {"no tensor named other"}));
}

TEST(Safetensors, WidensFp16AndPassesOverOtherTypes) {
  const TempDir dir;
  // 1, -2.5, the largest, the smallest, the largest subnormal, -0, infinity and NaN.
  const std::array<uint16_t, 8> bits{0x3c00, 0xc100, 0x7bff, 0x0001, 0x03ff, 0x8000, 0x7c00, 0x7e00};
  const std::string header = R"({"half":{"dtype":"F16","shape":[8],"data_offsets":[0,16]},)"
                             R"("mask":{"dtype":"BOOL","shape":[1],"data_offsets":[16,17]}})";
  const auto path =
      dir.write("x", file_bytes(header, std::string(reinterpret_cast<const char*>(bits.data()), 16) + "1"));
  const SafetensorsReader file(path);
  std::vector<float> values(8);
  file.read_floats(file.entries().at("half"), 0, values);
  EXPECT_TRUE(std::isnan(values.back()));
  values.pop_back();
  EXPECT_TRUE(same_bits(values, {1, -2.5f, 65504, 0x1p-24f, 0x3ffp-24f, -0.0f, INFINITY}));
  EXPECT_FALSE(file.entries().at("mask").widens_to_float());
  EXPECT_TRUE(mentions(input_error_of([&] { SafetensorsFile strict(path); }), {"half is F16"}));
}

TEST(Safetensors, RefusesADamagedFileByItsFault) {
  const TempDir dir;
  const auto error_of = [&](const std::string& bytes) {
    return input_error_of([&] { SafetensorsFile file(dir.write("bad", bytes)); });
  };
  const auto entry = [](const std::string& shape, const std::string& offsets, const std::string& type = "F32") {
    return R"({"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const auto one = [&](const std::string& json) { return error_of(file_bytes(R"({"a":)" + json + "}", "12345678")); };
  EXPECT_EQ(one(entry("[2]", "[0,8]")), "no error");
  EXPECT_TRUE(mentions(error_of("abc"), {"bad", "cannot hold a header"}));
  EXPECT_TRUE(mentions(error_of(std::string(16, '\xff')), {"the header claims"}));
  EXPECT_TRUE(mentions(error_of(file_bytes("{", "")), {"bad", "JSON"}));
  EXPECT_TRUE(mentions(error_of(file_bytes(std::string(100000, '['), "")), {"bad", "JSON"}));
  EXPECT_TRUE(mentions(error_of(file_bytes(R"({"__metadata__":{"a":1}})", "")), {"mapping of strings"}));
  EXPECT_TRUE(mentions(one(entry("[3]", "[0,12]")), {"holds only 8"}));
  EXPECT_TRUE(mentions(one(entry("[3]", "[0,8]")), {"needs 12 bytes"}));
  EXPECT_TRUE(mentions(one(entry("[1]", "[0,4]")), {"4 bytes follow"}));
  EXPECT_TRUE(mentions(one(entry("[-2]", "[0,8]")), {"lacks a valid"}));
  EXPECT_TRUE(mentions(one(entry("[4611686018427387904,4]", "[0,0]")), {"impossible shape"}));
  EXPECT_TRUE(mentions(one(entry("[1]", "[0,8]", "F64")), {"F64"}));
  EXPECT_TRUE(mentions(one(entry("[2]", "[0,8]") + R"(,"b":)" + entry("[2]", "[0,8]")), {"overlap"}));
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const TempDir dir;
  EXPECT_TRUE(mentions(input_error_of([&] { read_file(dir / "missing", 10); }), {"missing", "No such file"}));
  EXPECT_TRUE(mentions(input_error_of([&] { read_file(dir.path(), 10); }), {"is a folder"}));
  EXPECT_TRUE(mentions(input_error_of([&] { read_file(dir.write("long", "0123456789a"), 10); }), {"the limit"}));
  EXPECT_THROW(write_file_atomically(dir / "no/such", "x"), std::system_error);
}

TEST(Files, TheChecksumIsXxh3) {
  const TempDir dir;
  EXPECT_EQ(digest_file(dir.write("empty", "")).checksum, "2d06800538d394c2");
}

}  // namespace
}  // namespace lathe

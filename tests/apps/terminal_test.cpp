#include "apps/terminal.h"

#include <gtest/gtest.h>

namespace lathe {
namespace {

// Feeds one byte at a time, as a byte-level model does, and shows U+FFFD as "?".
std::string shown(std::string_view bytes) {
  SafeText safe;
  std::string text;
  for (const char byte : bytes) text += safe.feed({&byte, 1});
  text += safe.finish();
  for (size_t at = 0; (at = text.find("\xef\xbf\xbd")) != std::string::npos;) text.replace(at, 3, "?");
  return text;
}

TEST(SafeText, KeepsCharactersOfEveryLength) {
  const std::string text = "a\t\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82\n";
  EXPECT_EQ(shown(text), text);
}

TEST(SafeText, ReplacesControlCodes) { EXPECT_EQ(shown("\x1b[2J\a\x7f\xc2\x9b\r\n"), "?[2J???\n"); }

TEST(SafeText, ReplacesBrokenCharactersAndKeepsWhatFollows) {
  EXPECT_EQ(shown("\xe2\x82z\x80\xff\xc3"), "?z???");
  // The Unicode standard replaces each byte that cannot continue a character.
  EXPECT_EQ(shown("\xe0\x80\xaf"), "???");       // a longer spelling of "/"
  EXPECT_EQ(shown("\xed\xa0\x80"), "???");       // a surrogate
  EXPECT_EQ(shown("\xf4\x90\x80\x80"), "????");  // beyond U+10FFFF
}

TEST(Duration, UsesTheTwoLargestUnits) {
  EXPECT_EQ(format_duration(59.4), "59s");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(2 * 3600 + 5 * 60), "2h05m");
  EXPECT_EQ(format_duration(50 * 3600), "2d02h");
}

}  // namespace
}  // namespace lathe

// Writes an SVG figure. Colours and fonts come from figure.css, by class, so that one file suits light and dark pages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "apps/report/lettering.h"

namespace lathe {

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;

  double width() const { return right - left; }
  double height() const { return bottom - top; }
};

// Within a series, the two dots take its own shape. `above` and `beyond` are arrows that point off the scale.
enum class Marker : uint8_t { dot, small_dot, ring, cross, above, beyond };

// Scaled to the 5.5 inches of a paper's text, the lettering has 7 points.
inline constexpr double kFigureWidth = 640;
inline constexpr double kMargin = 12;
// Where the content begins, below the title and the subtitle. If those take more lines, finish() moves it down.
inline constexpr double kContentTop = 58;
// After this many series the colours repeat, with other dashes and shapes.
inline constexpr int kColours = 8;

// ` name="value"`, escaped.
std::string attribute(std::string_view name, std::string_view value);

// "c3 d0": the classes that give a series its colour and its dashes.
std::string series_style(int series);

// All text is escaped here. `style` is a list of classes.
class Svg {
 public:
  Svg(std::string title, std::string subtitle);

  void text(Point at, std::string_view content, std::string_view style);
  // One below the other, with their middle at the height of `at`.
  void text_lines(Point at, const std::vector<std::string>& lines, std::string_view style);
  // Rotated to read upwards.
  void upright_text(Point at, std::string_view content);
  void line(const std::vector<Point>& points, std::string_view style, const std::string& attributes = "");
  void rectangle(const Box& box, std::string_view style, std::string_view tip = "");
  void marker(Point at, Marker shape, std::string_view tip = "");
  void add_shape(std::string_view element, const std::string& attributes, std::string_view tip);

  // Each of these opens a group, which end() closes.
  void begin_group(std::string_view style, const std::string& attributes = "");
  // This group takes its arm's colour, and the page can hide it.
  void begin_series(int series, std::string_view style = "mark");
  // The same for what belongs to no single arm, and so is never hidden.
  void begin_colour(int series);
  void begin_clip(const Box& box);
  void end();

  // The whole file, with a footnote below the content that ends at `bottom`. It wraps all three texts.
  std::string finish(double bottom, const std::string& footnote = "");

 private:
  struct Group {
    const char* closing;
    int series;  // its own, or else that of the group around it
  };

  int series() const { return open_.empty() ? 0 : open_.back().series; }

  std::string title_;
  std::string subtitle_;
  std::string body_;
  std::vector<Group> open_;
};

}  // namespace lathe

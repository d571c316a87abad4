#include "apps/report/svg.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "apps/report/assets.h"
#include "apps/report/output.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

// Outlines around the centre, of about equal area: a circle, a square, a triangle, a diamond, a triangle on its tip, a
// plus, an hourglass and a star. They tell the series apart where colour does not.
constexpr std::array<const char*, kColours> kShapes = {
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "M-3.5-3.5h7v7h-7z",
    "M0-5.2l4.8 8.4h-9.6z",
    "M0-5l4.6 5l-4.6 5l-4.6-5z",
    "M0 5.2l4.8-8.4h-9.6z",
    "M-1.5-4.8h3v3.3h3.3v3h-3.3v3.3h-3v-3.3h-3.3v-3h3.3z",
    "M-4-4h8l-3 4l3 4h-8l3-4z",
    "M0-5.6l1.5 3.6l3.8 .3l-2.9 2.5l.9 3.7l-3.3-2l-3.3 2l.9-3.7l-2.9-2.5l3.8-.3z",
};

}  // namespace

std::string attribute(std::string_view name, std::string_view value) {
  return fmt::format(R"( {}="{}")", name, escape_markup(value));
}

std::string series_style(int series) { return fmt::format("c{} d{}", series % kColours, series / kColours % 4); }

Svg::Svg(std::string title, std::string subtitle) : title_(std::move(title)), subtitle_(std::move(subtitle)) {}

void Svg::text(Point at, std::string_view content, std::string_view style) {
  body_ +=
      fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)", at.x, at.y, style, escape_markup(content));
}

void Svg::text_lines(Point at, const std::vector<std::string>& lines, std::string_view style) {
  at.y += 4 - kLineHeight * static_cast<double>(std::ssize(lines) - 1) / 2;
  for (const std::string& line : lines) {
    text(at, line, style);
    at.y += kLineHeight;
  }
}

void Svg::upright_text(Point at, std::string_view content) {
  begin_group("", fmt::format(R"svg( transform="rotate(-90 {:.1f} {:.1f})")svg", at.x, at.y));
  text(at, content, "muted middle");
  end();
}

void Svg::line(const std::vector<Point>& points, std::string_view style, const std::string& attributes) {
  const auto pairs = mapped(points, [](Point point) { return fmt::format("{:.1f},{:.1f}", point.x, point.y); });
  add_shape("polyline", fmt::format(R"( class="{}" points="{}"{})", style, join(pairs, " "), attributes), "");
}

void Svg::rectangle(const Box& box, std::string_view style, std::string_view tip) {
  add_shape("rect",
            fmt::format(R"( class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")", style, box.left, box.top,
                        box.width(), box.height()),
            tip);
}

void Svg::marker(Point at, Marker shape, std::string_view tip) {
  const int round = series() / kColours;
  const std::pair own{round % 2 == 0 ? "dot" : "dot hollow", kShapes.at((series() + round) % kColours)};
  // By Marker: the class and the outline.
  const std::array<std::pair<const char*, const char*>, 6> markers = {{
      own,
      own,
      {"ring", "M-6.5 0a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0"},
      {"cross", "M-3-3l6 6m0-6l-6 6"},
      {"arrow", "M0 8v-9m-3.5 3.5l3.5-3.5l3.5 3.5"},
      {"arrow", "M-8 0h9m-3.5-3.5l3.5 3.5l-3.5 3.5"},
  }};
  const auto [style, outline] = markers.at(static_cast<size_t>(shape));
  add_shape("path",
            fmt::format(R"svg( class="{}" transform="translate({:.1f} {:.1f}){}" d="{}")svg", style, at.x, at.y,
                        shape == Marker::small_dot ? " scale(.75)" : "", outline),
            tip);
}

void Svg::add_shape(std::string_view element, const std::string& attributes, std::string_view tip) {
  body_ += tip.empty() ? fmt::format("<{}{}/>\n", element, attributes)
                       : fmt::format("<{0}{1}><title>{2}</title></{0}>\n", element, attributes, escape_markup(tip));
}

void Svg::begin_group(std::string_view style, const std::string& attributes) {
  body_ += fmt::format("<g{}{}>", style.empty() ? "" : attribute("class", style), attributes);
  open_.push_back({"</g>\n", series()});
}

void Svg::begin_series(int series, std::string_view style) {
  begin_group(fmt::format("{} {}", style, series_style(series)), attribute("data-series", std::to_string(series)));
  open_.back().series = series;
}

void Svg::begin_colour(int series) {
  begin_group(series_style(series));
  open_.back().series = series;
}

// Clips with a nested viewport, since a clipPath would need an id that is unique in the page.
void Svg::begin_clip(const Box& box) {
  body_ += fmt::format(
      R"(<svg x="{0:.1f}" y="{1:.1f}" width="{2:.1f}" height="{3:.1f}" viewBox="{0:.1f} {1:.1f} {2:.1f} {3:.1f}">)",
      box.left, box.top, box.width(), box.height());
  open_.push_back({"</svg>\n", series()});
}

void Svg::end() {
  body_ += open_.back().closing;
  open_.pop_back();
}

std::string Svg::finish(double bottom, const std::string& footnote) {
  const std::string content = std::exchange(body_, "");
  double y = 6;
  // `scale` is the style's width over that of the usual lettering.
  const auto write = [&](const std::string& words, const char* style, double scale) {
    for (const std::string& line : wrap_text(one_line(words), (kFigureWidth - 2 * kMargin) / scale)) {
      y += (kLineHeight + 1) * std::max(1.0, 0.9 * scale);
      text({kMargin, y}, line, style);
    }
  };
  write(title_, "heading", 1.35);
  y += 2;
  write(subtitle_, "muted", 1);
  const double shift = y + 16 - kContentTop;
  y = bottom + shift + 5;
  write(footnote, "muted small", 0.92);
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="figure" width="{0}" height="{1:.0f}" viewBox="0 0 {0} {1:.0f}")"
      "\n"
      R"( role="img">{2}<desc>{3}</desc><style>{4}</style><rect class="paper" width="100%" height="100%"/>)"
      "\n{5}<g transform=\"translate(0 {6:.0f})\">{7}</g></svg>\n",
      kFigureWidth, y + 10, kReportSignature, escape_markup(fmt::format("{}. {} {}", title_, subtitle_, footnote)),
      kFigureStyle, body_, shift, content);
}

}  // namespace lathe

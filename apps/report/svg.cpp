#include "apps/report/svg.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "apps/report/assets.h"
#include "apps/report/output.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {

double text_width(std::string_view text) { return 7.0 * static_cast<double>(count_characters(text)); }

std::string attribute(std::string_view name, std::string_view value) {
  return fmt::format(R"( {}="{}")", name, escape_markup(value));
}

std::string series_style(int series) { return fmt::format("c{} d{}", series % 8, series / 8 % 4); }

Svg::Svg(std::string title, const std::string& subtitle) : title_(std::move(title)) {
  text({kMargin, 30}, title_, "heading");
  text({kMargin, 49}, subtitle, "muted");
}

void Svg::text(Point at, std::string_view content, std::string_view style) {
  body_ +=
      fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)", at.x, at.y, style, escape_markup(content));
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
  // By Marker: the class, and an outline relative to the centre.
  constexpr std::array<std::pair<const char*, const char*>, 6> kShapes = {{
      {"dot", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"},
      {"dot", "m-2.8 0a2.8 2.8 0 1 0 5.6 0a2.8 2.8 0 1 0-5.6 0"},
      {"ring", "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0"},
      {"cross", "m-3.5-3.5l7 7m0-7l-7 7"},
      {"dot", "m0-4l4.5 7.5h-9z"},
      {"dot", "m4 0l-7.5 4.5v-9z"},
  }};
  const auto [style, outline] = kShapes.at(static_cast<size_t>(shape));
  add_shape("path", fmt::format(R"( class="{}" d="M{:.1f} {:.1f}{}")", style, at.x, at.y, outline), tip);
}

void Svg::add_shape(std::string_view element, const std::string& attributes, std::string_view tip) {
  body_ += tip.empty() ? fmt::format("<{}{}/>\n", element, attributes)
                       : fmt::format("<{0}{1}><title>{2}</title></{0}>\n", element, attributes, escape_markup(tip));
}

void Svg::begin_group(std::string_view style, const std::string& attributes) {
  body_ += fmt::format("<g{}{}>", style.empty() ? "" : attribute("class", style), attributes);
  open_.push_back("</g>\n");
}

void Svg::begin_series(int series, std::string_view style) {
  begin_group(fmt::format("{} {}", style, series_style(series)), attribute("data-series", std::to_string(series)));
}

// Clips with a nested viewport, since a clipPath would need an id that is unique in the page.
void Svg::begin_clip(const Box& box) {
  body_ += fmt::format(
      R"(<svg x="{0:.1f}" y="{1:.1f}" width="{2:.1f}" height="{3:.1f}" viewBox="{0:.1f} {1:.1f} {2:.1f} {3:.1f}">)",
      box.left, box.top, box.width(), box.height());
  open_.push_back("</svg>\n");
}

void Svg::end() {
  body_ += open_.back();
  open_.pop_back();
}

std::string Svg::finish(double bottom, const std::string& footnote) {
  if (!footnote.empty()) {
    bottom += 22;
    text({kMargin, bottom}, footnote, "muted small");
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="figure" width="{0}" height="{1:.0f}" viewBox="0 0 {0} {1:.0f}")"
      "\n"
      R"( role="img">{2}<desc>{3}</desc><style>{4}</style><rect class="paper" width="100%" height="100%" rx="8"/>)"
      "\n{5}</svg>\n",
      kFigureWidth, bottom + 16, kReportSignature, escape_markup(title_), kFigureStyle, body_);
}

}  // namespace lathe

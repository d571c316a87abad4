// The files of assets/, which the build embeds.
#pragma once

#include <string_view>

namespace lathe {

extern const std::string_view kFigureStyle;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace lathe

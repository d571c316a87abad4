# Editing an asset makes the next build configure again, and so embed it anew.
foreach(asset figure.css page.css page.js)
  string(MAKE_C_IDENTIFIER ${asset} variable)
  file(READ assets/${asset} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS assets/${asset})
endforeach()
file(CONFIGURE OUTPUT assets.cpp @ONLY CONTENT [[
#include "apps/report/assets.h"

const std::string_view lathe::kFigureStyle = R"asset(@figure_css@)asset";
const std::string_view lathe::kPageStyle = R"asset(@page_css@)asset";
const std::string_view lathe::kPageScript = R"asset(@page_js@)asset";
]])

target_sources(lathe_apps PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)

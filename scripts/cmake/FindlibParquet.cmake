# Defines libParquet::libParquet, also from where `scripts/setup --parquet` puts Arrow.
include(ImportLibrary)
set(_arrow_hints "${PROJECT_SOURCE_DIR}/.arrow/include" "${PROJECT_SOURCE_DIR}/.arrow/lib")
halay_import_library(libParquet HEADER parquet/arrow/reader.h LIBRARY parquet HINTS ${_arrow_hints})
if(libParquet_FOUND)
  find_library(libParquet_ARROW_LIBRARY arrow HINTS ${_arrow_hints} REQUIRED)
  set_property(TARGET libParquet::libParquet PROPERTY INTERFACE_LINK_LIBRARIES "${libParquet_ARROW_LIBRARY}")
endif()

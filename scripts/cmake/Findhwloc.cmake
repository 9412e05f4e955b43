# Defines hwloc::hwloc. The library ships no CMake package file.
include(ImportLibrary)
halay_import_library(hwloc HEADER hwloc.h LIBRARY hwloc)

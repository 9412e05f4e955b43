# Defines hwloc::hwloc, which ships no package file.
include(ImportLibrary)
halay_import_library(hwloc HEADER hwloc.h LIBRARY hwloc)

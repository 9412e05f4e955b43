# Defines xxHash::xxHash. Debian ships no package file for it.
include(ImportLibrary)
halay_import_library(xxHash HEADER xxhash.h LIBRARY xxhash)

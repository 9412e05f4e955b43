# Defines libexif::libexif. The library ships no CMake package file.
include(ImportLibrary)
halay_import_library(libexif HEADER libexif/exif-data.h LIBRARY exif)

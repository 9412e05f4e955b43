# Defines PCRE2::PCRE2 for the library on 8-bit text. Debian ships no CMake package file for it.
include(ImportLibrary)
halay_import_library(PCRE2 HEADER pcre2.h LIBRARY pcre2-8)

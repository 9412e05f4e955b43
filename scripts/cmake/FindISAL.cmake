# Defines ISAL::ISAL for Intel's ISA-L. Debian ships no CMake package file for it.
include(ImportLibrary)
halay_import_library(ISAL HEADER isa-l/crc.h LIBRARY isal)

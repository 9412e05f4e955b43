# Defines utf8proc::utf8proc. Debian ships no package file for it.
include(ImportLibrary)
halay_import_library(utf8proc HEADER utf8proc.h LIBRARY utf8proc)

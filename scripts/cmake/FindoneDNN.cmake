# Defines oneDNN::oneDNN. Debian's own package file is not used, because it requires the OpenCL
# headers, which the CPU engine does not need.
include(ImportLibrary)
halay_import_library(oneDNN HEADER oneapi/dnnl/dnnl.hpp LIBRARY dnnl)

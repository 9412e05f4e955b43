# Defines libHDF5::libHDF5. CMake's own module needs a C compiler, which halay's build does not.
include(ImportLibrary)
halay_import_library(libHDF5 HEADER hdf5.h LIBRARY hdf5_serial hdf5 HINTS /usr/include/hdf5/serial)

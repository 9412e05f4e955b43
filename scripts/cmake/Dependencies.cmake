# All dependencies come from the system. scripts/setup installs them on Debian.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(ICU 70 REQUIRED COMPONENTS uc)
find_package(ISAL REQUIRED)
find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(MPI 3.1 REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PCRE2 REQUIRED)
find_package(PNG REQUIRED)
find_package(ProtobufC REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(cxxopts 3 REQUIRED)
find_package(hwloc REQUIRED)
find_package(hwy 1 REQUIRED)
find_package(libexif REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(oneDNN REQUIRED)
find_package(spdlog 1.10 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(utf8proc REQUIRED)
find_package(xxHash REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
# Each of these gives a module for one file format, and halay works without them.
find_package(libHDF5 QUIET)
find_package(libParquet QUIET)

# The kernels keep vectors in arrays, which SVE's sizeless vectors do not allow, so those processors
# use NEON. Processors that stop at SSSE3 are too rare to be worth the build time.
set_property(TARGET hwy::hwy APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS
             "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

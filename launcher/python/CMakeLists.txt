# Builds the package's native modules, and links the Python sources beside them in the build tree's
# python/ folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  native/channel.cpp
  native/module.cpp
  native/process.cpp
  native/tensors.cpp)
halay_configure(_native)
target_link_libraries(_native PRIVATE halay_named spdlog::spdlog)
target_compile_definitions(_native PRIVATE
  HALAY_CUDA_BUILT=$<TARGET_EXISTS:halay_cuda>
  HALAY_NCCL_VERSION=$<IF:$<TARGET_EXISTS:halay_nccl>,${NCCL_VERSION_CODE},0>)

# The trainer is a module of its own, so that the front ends do not load oneDNN and the readers.
nanobind_add_module(_trainer NB_SUPPRESS_WARNINGS
  trainer/module.cpp
  trainer/predictor.cpp
  trainer/weights.cpp)
halay_configure(_trainer)
target_link_libraries(_trainer PRIVATE halay_training)

set(package "${PROJECT_BINARY_DIR}/python/halay")
set_target_properties(_native _trainer PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}"
                      INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}" INSTALL_RPATH_USE_LINK_PATH ON)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/halay" halay/*)
list(REMOVE_ITEM sources __pycache__)
file(MAKE_DIRECTORY "${package}")
foreach(source ${sources})
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/halay/${source}" "${package}/${source}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${package}/bin" SYMBOLIC)

# _cxx_runtime.py reads the version from the name of this library.
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.so.6
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE runtime)
file(REAL_PATH "${runtime}" runtime)
cmake_path(GET runtime FILENAME runtime)
file(WRITE "${package}/cxx-runtime.txt" "${runtime}\n")

if(SKBUILD)
  install(TARGETS _native _trainer DESTINATION . COMPONENT runtime)
  install(FILES "${package}/cxx-runtime.txt" DESTINATION . COMPONENT runtime)
endif()

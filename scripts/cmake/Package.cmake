# `cpack` makes halay.deb and, if the modules were built, halay-cuda.deb.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The halay project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME halay)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The program, the C++ libraries and their headers.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "bash-completion, dataset-fashion-mnist, halay-cuda")

# NVIDIA's libraries come from many sources, so this package cannot depend on a package name.
set(CPACK_DEBIAN_GPU_PACKAGE_NAME halay-cuda)
set(CPACK_DEBIAN_GPU_DESCRIPTION
    "The GPU modules. They need CUDA ${CUDAToolkit_VERSION_MAJOR}, cuDNN and NCCL.")
set(CPACK_DEBIAN_GPU_PACKAGE_DEPENDS "halay (= ${PROJECT_VERSION})")

include(CPack)
foreach(component development extras runtime)
  cpack_add_component(${component} GROUP main)
endforeach()

include(ImportLibrary)
halay_import_library(NCCL HEADER nccl.h LIBRARY nccl
                     HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})

# The version code has the form that ncclGetVersion returns: 22809 for 2.28.9.
if(NCCL_FOUND)
  file(STRINGS "${NCCL_INCLUDE_DIR}/nccl.h" NCCL_VERSION_CODE REGEX "^#define NCCL_VERSION_CODE ")
  string(REGEX MATCH "[0-9]+" NCCL_VERSION_CODE "${NCCL_VERSION_CODE}")
endif()

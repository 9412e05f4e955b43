include(ImportLibrary)
halay_import_library(NCCL HEADER nccl.h LIBRARY nccl
                     HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})

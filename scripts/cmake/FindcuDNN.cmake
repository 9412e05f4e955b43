include(ImportLibrary)
halay_import_library(cuDNN HEADER cudnn.h LIBRARY cudnn
                     HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})

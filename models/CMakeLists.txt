halay_library(halay_models models catalog.cpp mnist_cnn.cpp)
target_link_libraries(halay_models PUBLIC halay::core)

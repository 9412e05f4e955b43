halay_library(halay_models models
  augmentation_choice.cpp
  catalog.cpp
  file/fields.cpp
  file/layer_list.cpp
  file/layer_types.cpp
  file/model_file.cpp
  file/values.cpp
  plain_networks.cpp
  resnet.cpp
  saved_definition.cpp)
target_link_libraries(halay_models PUBLIC halay::core
                                   PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus)

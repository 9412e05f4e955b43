halay_library(halay_models models
  augmentation_choice.cpp
  betas.cpp
  catalog.cpp
  file/fields.cpp
  file/layer_list.cpp
  file/layer_types.cpp
  file/model_file.cpp
  file/values.cpp
  hugging_face/architecture.cpp
  hugging_face/config_reader.cpp
  hugging_face/definitions.cpp
  hugging_face/export.cpp
  hugging_face/folder.cpp
  hugging_face/graphs.cpp
  hugging_face/tokenizer_files.cpp
  onnx/builder.cpp
  onnx/export.cpp
  onnx/layers.cpp
  onnx/sequence_layers.cpp
  plain_networks.cpp
  resnet.cpp
  saved_definition.cpp)
target_link_libraries(halay_models PUBLIC halay::core
                                   PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog
                                           tomlplusplus::tomlplusplus ProtobufC::ProtobufC)
halay_add_proto(halay_models onnx/onnx.proto)
# This code only builds graphs, and full optimisation would double its build time.
target_compile_options(halay_models PRIVATE $<$<CONFIG:Release>:-O1>)
halay_precompile_headers(halay_models)

#pragma once

#include "halay/base/path.h"
#include "halay/data/schema.h"
#include "halay/graph/model.h"

namespace halay::models::onnx {

/// Writes the model with the preparation of its inputs, and with its targets' own units. Returns
/// lines for the log that describe the file's inputs and outputs.
std::vector<std::string> write_file(const Path& path, const Model& model, const Schema& schema);

}  // namespace halay::models::onnx

#pragma once

#include <string>
#include <vector>

#include "halay/graph/graph.h"
#include "models/file/layer_types.h"

namespace halay::models {

struct LayerEntry {
  std::string name;
  std::vector<Graph::Value> inputs;
  LayerDraft draft;
  /// The name of the layer whose weight this layer shares, or "".
  std::string tied_to;
  std::uint32_t line = 0;
};

/// Reads a model file's layers, with each repeat written out. The first is node 1 of its graph.
std::vector<LayerEntry> read_layers(Fields& file, const toml::table& values, const Path& path);

}  // namespace halay::models

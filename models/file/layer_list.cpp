#include "models/file/layer_list.h"

#include <map>

#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay::models {
namespace {

constexpr std::size_t kMostLayers = 4096;

class LayerReader {
 public:
  LayerReader(const toml::table& values, const Path& path) : values_(values), path_(path) {}

  std::vector<LayerEntry> read(Fields& file) && {
    read_list(file, "");
    if (entries_.empty()) file.reject("layer", "the model has no layer");
    return std::move(entries_);
  }

 private:
  /// Within a repeat, `suffix` tells the rounds' names apart.
  void read_list(Fields& owner, const std::string& suffix) {
    const toml::node* list = owner.find("layer");
    if (list == nullptr || !list->is_array_of_tables()) {
      owner.reject("layer", suffix.empty() ? "a model needs layers, each headed [[layer]]"
                                           : "a repeat needs layers, each headed [[layer.layer]]");
    }
    for (const toml::node& table : *list->as_array()) {
      Fields fields(*table.as_table(), path_, fmt::format("layer {}: ", entries_.size() + 1),
                    &values_);
      const std::string name = fields.text("name", "");
      if (!name.empty()) fields.set_subject(fmt::format("layer {}: ", name + suffix));
      if (name.find('/') != std::string::npos) fields.reject("name", "a name cannot hold a slash");
      std::vector<std::string> types = layer_type_names();
      if (suffix.empty()) types.emplace_back("repeat");
      if (const std::string type = fields.choice("type", types, {}); type == "repeat") {
        read_repeat(fields, name);
      } else {
        read_one(fields, type, name, suffix);
        entries_.back().line = table.source().begin.line;
      }
      fields.finish();
    }
  }

  /// A repeat's name stands for the input of each round, and afterwards for the repeat's output.
  void read_repeat(Fields& fields, const std::string& name) {
    const std::int64_t times = fields.integer("times", {}, 0);
    fields.find("layer");
    if (!name.empty()) give_name(fields, name);
    for (std::int64_t round = 1; round <= times; ++round) {
      read_list(fields, std::to_string(round));
      within_round_.clear();
      if (!name.empty()) outputs_[name] = latest();
    }
  }

  void read_one(Fields& fields, const std::string& type, const std::string& name,
                const std::string& suffix) {
    if (entries_.size() == kMostLayers)
      fields.reject("", fmt::format("a model has at most {} layers", kMostLayers));
    const std::string usual_name = type + std::to_string(++counts_[type]);
    LayerEntry entry{.name = name.empty() ? usual_name : name + suffix};
    fields.set_subject(fmt::format("layer {}: ", entry.name));
    for (const std::string& source : fields.texts("from")) {
      const auto& names = within_round_.contains(source) ? within_round_ : outputs_;
      if (!names.contains(source))
        fields.reject("from", fmt::format("no layer above it is named {}", quoted_start(source)));
      entry.inputs.push_back(names.at(source));
    }
    if (entry.inputs.empty()) entry.inputs.push_back(latest());
    entry.draft = read_layer(type, fields);
    if (type == "dense" || type == "convolution") entry.tied_to = fields.text("tie", "");
    entries_.push_back(std::move(entry));
    give_name(fields, entries_.back().name);
    if (!suffix.empty()) within_round_[name] = latest();
  }

  void give_name(const Fields& fields, const std::string& name) {
    if (!outputs_.emplace(name, latest()).second) fields.reject("name", "the name is taken");
  }

  Graph::Value latest() const { return {entries_.size()}; }

  const toml::table& values_;
  const Path& path_;
  std::vector<LayerEntry> entries_;
  std::map<std::string, Graph::Value> outputs_{{"input", Graph::input()}};
  std::map<std::string, Graph::Value> within_round_;
  std::map<std::string, int> counts_;
};

}  // namespace

std::vector<LayerEntry> read_layers(Fields& file, const toml::table& values, const Path& path) {
  return LayerReader(values, path).read(file);
}

}  // namespace halay::models

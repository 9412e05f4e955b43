#include "models/file/layer_types.h"

#include "halay/graph/layers.h"

namespace halay::models {
namespace {

LayerDraft fixed(const LayerPointer& layer, InputKind input = InputKind::kAny) {
  return {[layer](std::int64_t /*classes*/) { return layer; }, input};
}

template <LayerPointer (*Make)(), InputKind Input = InputKind::kAny>
LayerDraft without_keys(Fields& /*fields*/) {
  return fixed(Make(), Input);
}

bool holds_word(Fields& fields, const std::string& key, std::string_view word) {
  const toml::node* node = fields.find(key);
  if (node == nullptr || !node->is_string()) return false;
  if (node->as_string()->get() == word) return true;
  fields.reject(key, key + " takes a whole number, or \"" + std::string(word) + '"');
}

LayerDraft convolution(Fields& fields) {
  layers::ConvolutionOptions options{fields.integer("channels", {}), fields.integer("size", 3),
                                     fields.integer("stride", 1)};
  options.padding =
      holds_word(fields, "padding", "same") ? options.size / 2 : fields.integer("padding", 0, 0);
  if (holds_word(fields, "padding", "same") && options.size % 2 == 0)
    fields.reject("padding", "padding can be \"same\" only with an odd size");
  options.bias = fields.truth("bias", true);
  return fixed(layers::convolution(options), InputKind::kImages);
}

template <LayerPointer (*Make)(const layers::PoolOptions&)>
LayerDraft pool(Fields& fields) {
  return fixed(Make({fields.integer("size", 2), fields.integer("stride", 0),
                     fields.integer("padding", 0, 0)}),
               InputKind::kImages);
}

LayerDraft dense(Fields& fields) {
  if (holds_word(fields, "outputs", "classes"))
    return {[](std::int64_t classes) { return layers::dense(classes); }};
  return fixed(layers::dense(fields.integer("outputs", {})));
}

LayerDraft dropout(Fields& fields) {
  return fixed(layers::dropout(fields.number("rate").value_or(0.5)));
}

LayerDraft embedding(Fields& fields) {
  const std::int64_t width = fields.integer("width", {});
  if (const std::int64_t ids = fields.integer("ids", 0); ids > 0)
    return fixed(layers::embedding(ids, width), InputKind::kIds);
  return {[width](std::int64_t classes) { return layers::embedding(classes, width); },
          InputKind::kWords};
}

LayerDraft lstm(Fields& fields) {
  return fixed(
      layers::lstm({fields.integer("hidden", {}), fields.truth("bidirectional", false),
                    fields.truth("last-only", false), fields.number("input-dropout").value_or(0),
                    fields.number("recurrent-dropout").value_or(0)}));
}

const std::map<std::string, LayerDraft (*)(Fields&)>& readers() {
  static const std::map<std::string, LayerDraft (*)(Fields&)> by_type{
      {"add", without_keys<layers::add>},
      {"average-pool", pool<layers::average_pool>},
      {"batch-norm", without_keys<layers::batch_norm>},
      {"concatenate", without_keys<layers::concatenate>},
      {"convolution", convolution},
      {"dense", dense},
      {"dropout", dropout},
      {"embedding", embedding},
      {"flatten", without_keys<layers::flatten>},
      {"global-average-pool", without_keys<layers::global_average_pool, InputKind::kImages>},
      {"lstm", lstm},
      {"max-pool", pool<layers::max_pool>},
      {"relu", without_keys<layers::relu>}};
  return by_type;
}

}  // namespace

std::vector<std::string> layer_type_names() {
  std::vector<std::string> names;
  for (const auto& entry : readers()) names.push_back(entry.first);
  return names;
}

LayerDraft read_layer(const std::string& type, Fields& fields) {
  return readers().at(type)(fields);
}

}  // namespace halay::models

#include "models/file/layer_types.h"

#include "halay/graph/layers.h"
#include "halay/graph/transformer_layers.h"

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

/// Returns 0 for "classes".
std::int64_t count_or_classes(Fields& fields, const std::string& key) {
  return holds_word(fields, key, "classes") ? 0 : fields.integer(key, {});
}

/// Makes a layer whose `count` of outputs is the data's count of classes, if it is 0.
template <class Options>
LayerDraft sized(LayerPointer (*make)(const Options&), const Options& options,
                 std::int64_t Options::*count, InputKind input) {
  return {[=](std::int64_t classes) {
            Options filled = options;
            if (filled.*count == 0) filled.*count = classes;
            return make(filled);
          },
          input};
}

/// `reach` is the extent of the window.
std::int64_t padding_for(Fields& fields, std::int64_t reach) {
  if (!holds_word(fields, "padding", "same")) return fields.integer("padding", 0, 0);
  if (reach % 2 == 0) fields.reject("padding", "padding can be \"same\" only with an odd size");
  return reach / 2;
}

LayerDraft convolution(Fields& fields) {
  layers::ConvolutionOptions options{count_or_classes(fields, "channels"),
                                     fields.integer("size", 3), fields.integer("stride", 1)};
  options.padding = padding_for(fields, options.size);
  options.bias = fields.truth("bias", true);
  return sized(layers::convolution, options, &layers::ConvolutionOptions::channels,
               InputKind::kImages);
}

LayerDraft convolution_1d(Fields& fields) {
  layers::Convolution1dOptions options{count_or_classes(fields, "channels"),
                                       fields.integer("size", 3), fields.integer("stride", 1)};
  options.dilation = fields.integer("dilation", 1);
  options.padding = padding_for(fields, (options.size - 1) * options.dilation + 1);
  options.bias = fields.truth("bias", true);
  LayerDraft draft = sized(layers::convolution_1d, options, &layers::Convolution1dOptions::channels,
                           InputKind::kSequences);
  if (options.size > 1) draft.cure_for_looking_ahead = "size = 1";
  return draft;
}

LayerDraft transposed_convolution(Fields& fields) {
  const layers::TransposedConvolutionOptions options{count_or_classes(fields, "channels"),
                                                     fields.integer("size", 2),
                                                     fields.integer("stride", 2),
                                                     fields.integer("padding", 0, 0),
                                                     fields.integer("output-padding", 0, 0),
                                                     fields.truth("bias", true)};
  return sized(layers::transposed_convolution, options,
               &layers::TransposedConvolutionOptions::channels, InputKind::kImages);
}

LayerDraft upsample(Fields& fields) {
  const std::int64_t factor = fields.integer("factor", 2);
  return fixed(layers::upsample(
                   factor, fields.choice("mode", {"nearest", "bilinear"}, "nearest") == "bilinear"),
               InputKind::kImages);
}

LayerDraft reshape(Fields& fields) {
  constexpr std::size_t kMostAxes = 3;
  const toml::node* node = fields.find("shape");
  const toml::array* extents = node != nullptr ? node->as_array() : nullptr;
  if (extents == nullptr || extents->size() > kMostAxes ||
      !extents->is_homogeneous(toml::node_type::integer))
    fields.reject("shape",
                  "needs shape, as a list of 1 to 3 whole numbers, of which one may be -1");
  Shape shape;
  for (const toml::node& extent : *extents) shape.push_back(extent.value_or(std::int64_t{0}));
  LayerDraft draft = fixed(layers::reshape(shape));
  draft.cure_for_looking_ahead = "no reshape";
  draft.reshapes = true;
  return draft;
}

template <LayerPointer (*Make)(const layers::PoolOptions&)>
LayerDraft pool(Fields& fields) {
  return fixed(Make({fields.integer("size", 2), fields.integer("stride", 0),
                     fields.integer("padding", 0, 0)}),
               InputKind::kImages);
}

LayerDraft dense(Fields& fields) {
  const layers::DenseOptions options{.outputs = count_or_classes(fields, "outputs"),
                                     .bias = fields.truth("bias", true),
                                     .initial_deviation = fields.number("deviation").value_or(0)};
  return sized(layers::dense, options, &layers::DenseOptions::outputs, InputKind::kAny);
}

LayerDraft dropout(Fields& fields) {
  return fixed(layers::dropout(fields.number("rate").value_or(0.5)));
}

LayerDraft embedding(Fields& fields) {
  const std::int64_t width = fields.integer("width", {});
  const double deviation = fields.number("deviation").value_or(0);
  if (const std::int64_t ids = fields.integer("ids", 0); ids > 0)
    return fixed(layers::embedding(ids, width, deviation), InputKind::kIds);
  return {[=](std::int64_t classes) { return layers::embedding(classes, width, deviation); },
          InputKind::kWords};
}

LayerDraft lstm(Fields& fields) {
  LayerDraft draft = fixed(
      layers::lstm({fields.integer("hidden", {}), fields.truth("bidirectional", false),
                    fields.truth("last-only", false), fields.number("input-dropout").value_or(0),
                    fields.number("recurrent-dropout").value_or(0)}),
      InputKind::kSequences);
  if (fields.truth("bidirectional", false)) draft.cure_for_looking_ahead = "bidirectional = false";
  return draft;
}

LayerDraft layer_norm(Fields& fields) {
  return fixed(layers::layer_norm(fields.number("epsilon").value_or(1e-5)));
}

LayerDraft rms_norm(Fields& fields) {
  return fixed(layers::rms_norm(fields.number("epsilon").value_or(1e-6)));
}

LayerDraft gelu(Fields& fields) {
  const bool is_exact = fields.choice("approximate", {"none", "tanh"}, "none") == "none";
  return fixed(layers::activation(is_exact ? layers::ActivationFunction::kGelu
                                           : layers::ActivationFunction::kGeluTanh));
}

LayerDraft silu(Fields& /*fields*/) {
  return fixed(layers::activation(layers::ActivationFunction::kSilu));
}

LayerDraft learned_positions(Fields& fields) {
  const std::int64_t context = fields.integer("context", {});
  LayerDraft draft =
      fixed(layers::learned_positions(context, fields.number("deviation").value_or(0.02)),
            InputKind::kSequences);
  draft.context = context;
  return draft;
}

LayerDraft rotary_positions(Fields& fields) {
  layers::RotaryOptions options{fields.integer("head-size", {})};
  options.base = fields.number("base").value_or(options.base);
  if (fields.choice("scaling", {"none", "llama3"}, "none") == "llama3") {
    const layers::Llama3Scaling usual;
    options.scaling = {fields.number("factor").value_or(usual.factor),
                       fields.number("low-frequency-factor").value_or(usual.low_frequency_factor),
                       fields.number("high-frequency-factor").value_or(usual.high_frequency_factor),
                       fields.integer("original-context", usual.original_context)};
  }
  return fixed(layers::rotary_positions(options), InputKind::kSequences);
}

LayerDraft attention(Fields& fields) {
  const layers::AttentionOptions options{
      fields.integer("heads", {}), fields.integer("key-heads", 0), fields.truth("causal", false),
      fields.number("dropout").value_or(0), fields.number("scale").value_or(0)};
  LayerDraft draft = fixed(layers::attention(options), InputKind::kSequences);
  if (!options.causal) draft.cure_for_looking_ahead = "causal = true";
  return draft;
}

LayerDraft patch_embedding(Fields& fields) {
  return fixed(layers::patch_embedding({fields.integer("size", 16), fields.integer("width", {}),
                                        fields.number("deviation").value_or(0.02)}),
               InputKind::kImages);
}

LayerDraft batch_norm(Fields& /*fields*/) {
  LayerDraft draft = fixed(layers::batch_norm());
  draft.cure_for_looking_ahead = "type = \"layer-norm\"";
  return draft;
}

const std::map<std::string, LayerDraft (*)(Fields&)>& readers() {
  static const std::map<std::string, LayerDraft (*)(Fields&)> by_type{
      {"add", without_keys<layers::add>},
      {"attention", attention},
      {"average-pool", pool<layers::average_pool>},
      {"batch-norm", batch_norm},
      {"concatenate", without_keys<layers::concatenate>},
      {"convolution", convolution},
      {"convolution-1d", convolution_1d},
      {"dense", dense},
      {"dropout", dropout},
      {"embedding", embedding},
      {"first-step", without_keys<layers::first_step, InputKind::kSequences>},
      {"flatten", without_keys<layers::flatten>},
      {"gelu", gelu},
      {"global-average-pool", without_keys<layers::global_average_pool, InputKind::kImages>},
      {"layer-norm", layer_norm},
      {"learned-positions", learned_positions},
      {"lstm", lstm},
      {"max-pool", pool<layers::max_pool>},
      {"patch-embedding", patch_embedding},
      {"relu", without_keys<layers::relu>},
      {"reshape", reshape},
      {"rms-norm", rms_norm},
      {"rotary-positions", rotary_positions},
      {"sigmoid", without_keys<layers::sigmoid>},
      {"silu", silu},
      {"tanh", without_keys<layers::tanh>},
      {"transposed-convolution", transposed_convolution},
      {"upsample", upsample}};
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

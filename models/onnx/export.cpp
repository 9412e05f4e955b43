#include "models/onnx/export.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "models/onnx/layers.h"

namespace halay::models::onnx {
namespace {

/// Returns a word's index by each of its spellings. Beside those of the training table, they are
/// the word in lower case, in upper case, and with capital initials.
std::map<std::string, std::int64_t> spellings_of(const ColumnEncoding& encoding) {
  std::map<std::string, std::int64_t> indices = encoding.spellings;
  for (std::int64_t index = 0; index < std::ssize(encoding.words); ++index) {
    const std::string& word = encoding.words[index];
    indices[word] = index;
    // Single letters are codes, in which case matters.
    if (word.size() < 2) continue;
    std::array<std::string, 3> forms{word, word, word};
    for (std::size_t at = 0; at < word.size(); ++at) {
      if (word[at] < 'a' || word[at] > 'z') continue;
      const auto capital = static_cast<char>(word[at] - 'a' + 'A');
      forms[0][at] = capital;
      if (at == 0) forms[1][at] = capital;
      if (at == 0 || word[at - 1] == ' ' || word[at - 1] == '-') forms[2][at] = capital;
    }
    for (const std::string& form : forms) indices.emplace(form, index);
  }
  return indices;
}

std::string json_list(const std::vector<std::string>& names) {
  return json_text(nlohmann::json(names));
}

/// Whether the model gives a value for each pixel, and no layer depends on the image's size.
bool takes_any_image_size(const Graph& graph) {
  return std::all_of(graph.nodes().begin(), graph.nodes().end(), [](const Graph::Node& node) {
    return node.spec.output.size() == 3 && node.spec.kind != "reshape";
  });
}

class Exporter {
 public:
  Exporter(const Model& model, const Schema& schema)
      : model_(model), graph_(model.graph()), schema_(schema) {}

  std::vector<std::string> write(const Path& path) {
    builder_.set_scope("prepare");
    const Value input = schema_.sample.size() == 3  ? take_images()
                        : schema_.encodings.empty() ? take_as_it_is()
                                                    : take_table();
    const Value output = add_layers(builder_, graph_, model_.state(), input);
    builder_.set_scope("finish");
    give(output.channels_last(builder_));
    const std::string bytes = builder_.serialize(graph_.name(), metadata_);
    if (path.has_parent_path()) make_folder(path.parent_path());
    replace_file(path, bytes);
    return lines_;
  }

 private:
  std::string add_input(const Port& port) {
    lines_.push_back("takes " + port.description());
    input_names_.insert(port.name);
    return builder_.add_input(port);
  }

  void add_output(Port port, const std::string& value) {
    // A table may have a column of the same name.
    while (input_names_.contains(port.name)) port.name += '_';
    if (takes_any_image_size(graph_)) port.free_axes = {{0, "output_height"}, {1, "output_width"}};
    lines_.push_back("gives " + port.description());
    builder_.add_output(port, value);
  }

  Value take_images() {
    const Shape& sample = schema_.sample;
    const PixelFormat& pixels = schema_.pixels;
    const double white = pixels.white > 0 ? pixels.white : UINT8_MAX;
    metadata_["pixel_max"] = fmt::format("{:g}", white);
    std::string meaning =
        white == 1 ? "the values as they are" : fmt::format("the pixels divided by {:g}", white);
    if (pixels.crop_fraction > 0) {
      metadata_["crop_fraction"] = fmt::format("{:g}", pixels.crop_fraction);
      meaning += fmt::format(
          ", of the centre after the shorter side is scaled to {}",
          std::llround(static_cast<double>(std::min(sample[0], sample[1])) / pixels.crop_fraction));
    }
    Port port{"input", Type::kFloat, {sample[2], sample[0], sample[1]}, meaning};
    if (takes_any_image_size(graph_)) port.free_axes = {{1, "height"}, {2, "width"}};
    std::string images = add_input(port);
    if (const auto& [mean, deviation] = schema_.normalization; !mean.empty()) {
      const Shape channels{sample[2], 1, 1};
      images =
          builder_.node("Div", {builder_.node("Sub", {images, builder_.constant(channels, mean)}),
                                builder_.constant(channels, deviation)});
    }
    return {images, sample, true};
  }

  Value take_as_it_is() {
    const bool are_ids = graph_.inputs()[0].type == DataType::kInt32;
    if (!schema_.columns.empty()) metadata_["columns"] = json_list(schema_.columns);
    return {add_input({"input", are_ids ? Type::kInt64 : Type::kFloat, schema_.sample,
                       are_ids ? "the ids" : "the values as they are"}),
            schema_.sample};
  }

  /// A table of numbers is one input. With words in it, each column is an input of its own.
  Value take_table() {
    const std::vector<ColumnEncoding>& encodings = schema_.encodings;
    metadata_["columns"] = json_list(schema_.columns);
    if (std::all_of(encodings.begin(), encodings.end(),
                    [](const ColumnEncoding& each) { return each.words.empty(); }))
      return {take_numbers("input", encodings), schema_.sample};
    Names parts;
    for (std::size_t column = 0; column < encodings.size(); ++column) {
      const std::string& name = schema_.columns[column];
      parts.push_back(encodings[column].words.empty()
                          ? take_numbers(name, std::span(encodings).subspan(column, 1))
                          : take_words(name, encodings[column]));
    }
    return {builder_.node("Concat", parts, {{"axis", std::int64_t{1}}}), schema_.sample};
  }

  std::string take_numbers(const std::string& name, std::span<const ColumnEncoding> encodings) {
    // float32 keeps 7 digits, too few for a column whose values differ only after the third.
    constexpr double kMostMeanOverDeviation = 1000;
    std::vector<double> means;
    std::vector<double> deviations;
    Type type = Type::kFloat;
    for (const ColumnEncoding& encoding : encodings) {
      means.push_back(encoding.scale.mean);
      deviations.push_back(encoding.scale.deviation);
      if (std::abs(means.back()) > kMostMeanOverDeviation * deviations.back()) type = Type::kDouble;
    }
    const Shape shape{std::ssize(encodings)};
    const std::string cells =
        builder_.cast(add_input({name, type, shape, "as in the table, with NaN for an empty cell"}),
                      Type::kDouble);
    const std::string centred = builder_.node("Sub", {cells, builder_.constant(shape, means)});
    const std::string scaled = builder_.cast(
        builder_.node("Div", {centred, builder_.constant(shape, deviations)}), Type::kFloat);
    return builder_.node("Where", {builder_.node("IsNaN", {scaled}), builder_.scalar(0), scaled});
  }

  std::string take_words(const std::string& name, const ColumnEncoding& encoding) {
    Names keys;
    Shape indices;
    for (const auto& [spelling, index] : spellings_of(encoding)) {
      keys.push_back(spelling);
      indices.push_back(index);
    }
    const std::string index = builder_.node(
        "LabelEncoder", {add_input({name, Type::kString, {1}, "as in the table"})},
        {{"keys_strings", keys}, {"values_int64s", indices}, {"default_int64", std::int64_t{-1}}});
    return builder_.cast(builder_.node("Equal", {index, builder_.counting({encoding.inputs()})}),
                         Type::kFloat);
  }

  /// Returns the names of the classes, or else of the targets, as a JSON list.
  std::string output_names() const {
    const bool has_classes = schema_.classes > 0;
    // One yes-or-no output stands for two classes.
    Names names(std::max(schema_.classes, graph_.output_shape().back()));
    for (std::int64_t index = 0; index < std::ssize(names); ++index)
      names[index] = has_classes ? schema_.class_name(index) : schema_.output_name(index);
    return json_list(names);
  }

  void give(const std::string& outputs) {
    const Shape& shape = graph_.output_shape();
    const LossTraits::Outputs kind = graph_.loss_spec().traits.outputs;
    if (kind == LossTraits::Outputs::kNumbers) {
      metadata_["target_names"] = output_names();
      return add_output({"predictions", Type::kFloat, shape, "in the targets' own units"},
                        in_own_units(outputs));
    }
    add_output({"logits", Type::kFloat, shape, "with the classes on the last axis"}, outputs);
    if (schema_.tokens) return;
    metadata_["class_names"] = output_names();
    const bool is_binary = kind == LossTraits::Outputs::kBinaryLogits;
    add_output({"probabilities", Type::kFloat, shape,
                is_binary ? "the sigmoid of the logits" : "the softmax of the logits"},
               builder_.node(is_binary ? "Sigmoid" : "Softmax", {outputs}));
  }

  std::string in_own_units(const std::string& outputs) {
    if (schema_.target == Scale() && schema_.target_scales.empty()) return outputs;
    const Shape shape{graph_.output_count()};
    std::vector<double> means;
    std::vector<double> deviations;
    for (std::int64_t index = 0; index < shape[0]; ++index) {
      means.push_back(schema_.output_scale(index).mean);
      deviations.push_back(schema_.output_scale(index).deviation);
    }
    const std::string scaled = builder_.node(
        "Mul", {builder_.cast(outputs, Type::kDouble), builder_.constant(shape, deviations)});
    return builder_.cast(builder_.node("Add", {scaled, builder_.constant(shape, means)}),
                         Type::kFloat);
  }

  const Model& model_;
  const Graph& graph_;
  const Schema& schema_;
  Builder builder_;
  Metadata metadata_;
  std::set<std::string> input_names_;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> write_file(const Path& path, const Model& model, const Schema& schema) {
  return Exporter(model, schema).write(path);
}

}  // namespace halay::models::onnx

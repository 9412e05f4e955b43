#include "models/onnx/builder.h"

#include <onnx.pb-c.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::models::onnx {
namespace {

constexpr const char* kTextDomain = "ai.onnx.ml";

}  // namespace

/// Owns the messages, which protobuf-c links by plain pointers.
class Builder::Messages {
 public:
  template <class T>
  T* keep(T value) {
    auto owned = std::make_shared<T>(std::move(value));
    owned_.push_back(owned);
    return owned.get();
  }

  template <class Message>
  Message* make(void (*initialize)(Message*)) {
    Message* message = keep(Message{});
    initialize(message);
    return message;
  }

  char* text(const std::string& value) { return keep(value)->data(); }

  template <class T>
  void set_list(std::size_t& count, T*& items, std::vector<T> values) {
    count = values.size();
    items = keep(std::move(values))->data();
  }

  void set_texts(std::size_t& count, char**& items, const Names& values) {
    std::vector<char*> texts;
    for (const std::string& value : values) texts.push_back(text(value));
    set_list(count, items, std::move(texts));
  }

  HalayOnnx__Attribute* attribute(const Attributes::value_type& entry) {
    // These are ONNX's numbers for the variant's alternatives.
    constexpr std::array kTypes{2, 1, 3, 7, 8};
    const auto& [name, value] = entry;
    auto* message = make(halay_onnx__attribute__init);
    message->name = text(name);
    message->type = kTypes.at(value.index());
    if (const auto* integer = std::get_if<std::int64_t>(&value))
      std::tie(message->has_i, message->i) = std::pair(1, *integer);
    if (const auto* number = std::get_if<float>(&value))
      std::tie(message->has_f, message->f) = std::pair(1, *number);
    if (const auto* word = std::get_if<std::string>(&value)) message->s = text(*word);
    if (const auto* integers = std::get_if<Shape>(&value))
      set_list(message->n_ints, message->ints, *integers);
    if (const auto* words = std::get_if<Names>(&value))
      set_texts(message->n_strings, message->strings, *words);
    return message;
  }

  void add_node(const std::string& op, const Names& from, const Names& to,
                const Attributes& attributes) {
    auto* node = nodes.emplace_back(make(halay_onnx__node__init));
    node->op_type = text(op);
    if (op == "LabelEncoder") node->domain = text(kTextDomain);
    set_texts(node->n_input, node->input, from);
    set_texts(node->n_output, node->output, to);
    std::vector<HalayOnnx__Attribute*> list;
    for (const auto& entry : attributes) list.push_back(attribute(entry));
    set_list(node->n_attribute, node->attribute, std::move(list));
  }

  HalayOnnx__Value* value(const Port& port) {
    std::vector<HalayOnnx__Dimension*> axes{make(halay_onnx__dimension__init)};
    axes[0]->name = text("batch");
    for (std::size_t index = 0; index < port.shape.size(); ++index) {
      auto* axis = axes.emplace_back(make(halay_onnx__dimension__init));
      if (port.free_axes.contains(index)) {
        axis->name = text(port.free_axes.at(index));
      } else {
        axis->has_value = 1;
        axis->value = port.shape[index];
      }
    }
    auto* tensor = make(halay_onnx__tensor_type__init);
    tensor->element = static_cast<std::int32_t>(port.type);
    tensor->shape = make(halay_onnx__shape__init);
    set_list(tensor->shape->n_dim, tensor->shape->dim, std::move(axes));
    auto* message = make(halay_onnx__value__init);
    message->name = text(port.name);
    message->doc = text(port.meaning);
    message->type = make(halay_onnx__type__init);
    message->type->tensor = tensor;
    return message;
  }

  HalayOnnx__OperatorSet* operator_set(const std::string& domain, std::int64_t version) {
    auto* message = make(halay_onnx__operator_set__init);
    message->domain = text(domain);
    message->version = version;
    return message;
  }

  std::vector<HalayOnnx__Node*> nodes;
  std::vector<HalayOnnx__Tensor*> constants;
  std::vector<HalayOnnx__Value*> inputs;
  std::vector<HalayOnnx__Value*> outputs;

 private:
  std::vector<std::shared_ptr<void>> owned_;
};

std::string Port::description() const {
  const std::map<Type, const char*> types{{Type::kFloat, "float32"},
                                          {Type::kDouble, "float64"},
                                          {Type::kInt64, "int64"},
                                          {Type::kString, "string"}};
  std::string axes = "N";
  for (std::size_t index = 0; index < shape.size(); ++index)
    axes +=
        " x " + (free_axes.contains(index) ? free_axes.at(index) : std::to_string(shape[index]));
  return fmt::format("{}: {} of {}, {}", name, types.at(type), axes, meaning);
}

Builder::Builder() : messages_(std::make_unique<Messages>()) {}
Builder::~Builder() = default;

Names Builder::nodes(const std::string& op, const Names& inputs, std::size_t outputs,
                     const Attributes& attributes) {
  Names names(outputs);
  for (std::string& name : names) name = new_name(op);
  messages_->add_node(op, inputs, names, attributes);
  return names;
}

template <class T>
std::string Builder::constant(const Shape& shape, const std::vector<T>& values,
                              const std::string& name) {
  auto* tensor = messages_->constants.emplace_back(messages_->make(halay_onnx__tensor__init));
  tensor->name = messages_->text(name.empty() ? new_name("constant") : name);
  tensor->data_type = static_cast<std::int32_t>(std::is_integral_v<T>        ? Type::kInt64
                                                : sizeof(T) == sizeof(float) ? Type::kFloat
                                                                             : Type::kDouble);
  messages_->set_list(tensor->n_dims, tensor->dims, shape);
  tensor->raw_data = {values.size() * sizeof(T),
                      reinterpret_cast<std::uint8_t*>(messages_->keep(values)->data())};
  return tensor->name;
}

template std::string Builder::constant(const Shape&, const std::vector<float>&, const std::string&);
template std::string Builder::constant(const Shape&, const std::vector<double>&,
                                       const std::string&);
template std::string Builder::constant(const Shape&, const std::vector<std::int64_t>&,
                                       const std::string&);

std::string Builder::counting(const Shape& shape) {
  Shape values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return constant(shape, values);
}

std::string Builder::add_input(const Port& port) {
  messages_->inputs.push_back(messages_->value(port));
  return port.name;
}

void Builder::add_output(const Port& port, const std::string& value) {
  messages_->add_node("Identity", {value}, {port.name}, {});
  messages_->outputs.push_back(messages_->value(port));
}

std::string Builder::serialize(const std::string& name, const Metadata& metadata) {
  Messages& all = *messages_;
  auto* graph = all.make(halay_onnx__graph__init);
  graph->name = all.text(name);
  all.set_list(graph->n_node, graph->node, all.nodes);
  all.set_list(graph->n_initializer, graph->initializer, all.constants);
  all.set_list(graph->n_input, graph->input, all.inputs);
  all.set_list(graph->n_output, graph->output, all.outputs);

  // These are the versions of ONNX 1.12, the first that has layer norm.
  auto* model = all.make(halay_onnx__model__init);
  model->ir_version = 8;
  std::vector sets{all.operator_set("", 17)};
  if (std::any_of(all.nodes.begin(), all.nodes.end(),
                  [](const auto* node) { return node->domain != nullptr; }))
    sets.push_back(all.operator_set(kTextDomain, 3));
  all.set_list(model->n_opset_import, model->opset_import, std::move(sets));
  model->producer_name = all.text("halay");
  model->graph = graph;
  std::vector<HalayOnnx__Entry*> entries;
  for (const auto& [key, value] : metadata) {
    auto* entry = entries.emplace_back(all.make(halay_onnx__entry__init));
    entry->key = all.text(key);
    entry->value = all.text(value);
  }
  all.set_list(model->n_metadata_props, model->metadata_props, std::move(entries));

  const std::size_t size = halay_onnx__model__get_packed_size(model);
  if (size > INT32_MAX)
    throw InputError(fmt::format(
        "model {} takes {} MiB, and an ONNX file holds 2047; for a transformer, use --format hf",
        name, size >> 20U));
  std::string bytes(size, '\0');
  halay_onnx__model__pack(model, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

}  // namespace halay::models::onnx

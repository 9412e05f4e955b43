#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "halay/base/tensor.h"

namespace halay::models::onnx {

/// The numbers are ONNX's.
enum class Type : std::uint8_t { kFloat = 1, kInt64 = 7, kString = 8, kBool = 9, kDouble = 11 };

using Names = std::vector<std::string>;
using Attributes =
    std::map<std::string, std::variant<std::int64_t, float, std::string, Shape, Names>>;

/// An input or an output of the graph.
struct Port {
  std::string name;
  Type type = Type::kFloat;
  /// The shape after the batch axis.
  Shape shape;
  std::string meaning;
  /// The axes of `shape` that may have any extent, with their names.
  std::map<std::size_t, std::string> free_axes;

  /// Returns a line such as "input: float32 of N x 3 x 224 x 224, the pixels".
  std::string description() const;
};

/// Collects the nodes of an ONNX graph in their order. Values are known by their names.
class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// The names of later values start with this, so that a viewer shows where they come from.
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  /// Adds a node with several outputs, and returns their names.
  Names nodes(const std::string& op, const Names& inputs, std::size_t outputs,
              const Attributes& attributes = {});
  std::string node(const std::string& op, const Names& inputs, const Attributes& attributes = {}) {
    return nodes(op, inputs, 1, attributes)[0];
  }

  std::string cast(const std::string& value, Type type) {
    return node("Cast", {value}, {{"to", static_cast<std::int64_t>(type)}});
  }
  std::string transpose(const std::string& value, const Shape& axes) {
    return node("Transpose", {value}, {{"perm", axes}});
  }
  /// `sample` is the shape after the batch axis.
  std::string reshape(const std::string& value, const Shape& sample) {
    return node("Reshape", {value, integers(batched(-1, sample))});
  }

  /// T is float, double or std::int64_t. If `name` is empty, one is made up.
  template <class T>
  std::string constant(const Shape& shape, const std::vector<T>& values,
                       const std::string& name = "");
  std::string scalar(double value) { return constant<float>({}, {static_cast<float>(value)}); }
  std::string integers(const Shape& values) { return constant({std::ssize(values)}, values); }
  /// Returns 0, 1, 2 and so on, in this shape.
  std::string counting(const Shape& shape);

  std::string add_input(const Port& port);
  void add_output(const Port& port, const std::string& value);

  /// Returns the file's content. Throws InputError if that is over ONNX's limit of 2 GiB.
  std::string serialize(const std::string& name, const Metadata& metadata);

 private:
  class Messages;

  std::string new_name(const std::string& what) {
    return "/" + scope_ + "/" + what + "_" + std::to_string(++count_);
  }

  std::unique_ptr<Messages> messages_;
  std::string scope_;
  std::int64_t count_ = 0;
};

}  // namespace halay::models::onnx

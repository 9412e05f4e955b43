#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/base/tensor_checks.h"
#include "core/base/text.h"
#include "core/data/labels.h"
#include "core/infer/logits.h"
#include "core/infer/prediction_format.h"
#include "core/io/hdf5_file.h"

namespace halay {
namespace {

/// One array of a file, with a row for each input. Its items have 4 bytes.
struct OutputArray {
  std::string name;
  Shape row;
  DataType type;
  /// Takes the outputs along the last axis, and appends their items.
  std::function<void(std::span<const float>, std::string&)> convert;
};

template <class Item>
void append_item(Item item, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&item), sizeof(item));
}

/// Outputs that stand for one target each have the targets' own shape.
Shape shape_by_target(const Predictions& all) {
  const Shape& output = all.graph.output_shape();
  return element_count(all.schema.target_shape) == element_count(output) ? all.schema.target_shape
                                                                         : output;
}

/// Returns the label that stands for each class, which is its name if all names are whole numbers.
std::vector<std::int32_t> labels_of_classes(const Schema& schema, std::int64_t classes) {
  std::vector<std::int32_t> labels(classes);
  std::iota(labels.begin(), labels.end(), 0);
  std::vector<std::int32_t> named = labels;
  for (std::int64_t index = 0; index < classes; ++index) {
    const double number = number_in_name(schema.class_name(index)).value_or(NAN);
    if (!(std::abs(number) < INT32_MAX) || number != std::floor(number)) return labels;
    named[index] = static_cast<std::int32_t>(number);
  }
  return named;
}

OutputArray answers_of(const Predictions& all) {
  const Shape& output = all.graph.output_shape();
  if (all.is_binary()) {
    return {"predictions", shape_by_target(all), DataType::kInt32,
            [labels = labels_of_classes(all.schema, 2)](std::span<const float> logits,
                                                        std::string& bytes) {
              for (const float logit : logits) append_item(labels[logit > 0 ? 1 : 0], bytes);
            }};
  }
  if (all.schema.classes > 0) {
    return {"predictions", Shape(output.begin(), output.end() - 1), DataType::kInt32,
            [labels = labels_of_classes(all.schema, output.back())](std::span<const float> logits,
                                                                    std::string& bytes) {
              append_item(labels[std::max_element(logits.begin(), logits.end()) - logits.begin()],
                          bytes);
            }};
  }
  return {"predictions", shape_by_target(all), DataType::kFloat32,
          [&schema = all.schema](std::span<const float> outputs, std::string& bytes) {
            for (std::int64_t index = 0; index < std::ssize(outputs); ++index) {
              const Scale scale = schema.output_scale(index);
              append_item(static_cast<float>(outputs[index] * scale.deviation + scale.mean), bytes);
            }
          }};
}

OutputArray scores_of(const Predictions& all) {
  const bool are_logits = all.options.logits;
  const bool is_binary = all.is_binary();
  return {are_logits ? "logits" : "probabilities",
          is_binary ? shape_by_target(all) : all.graph.output_shape(), DataType::kFloat32,
          [=](std::span<const float> logits, std::string& bytes) {
            if (are_logits || is_binary) {
              for (const float logit : logits)
                append_item(are_logits ? logit : sigmoid(logit), bytes);
            } else {
              for (const double score : log_softmax(logits))
                append_item(static_cast<float>(std::exp(score)), bytes);
            }
          }};
}

/// A sample travels as its rows of all arrays, one after another.
class ArrayPredictions : public PredictionFormat {
 public:
  /// The arrays are the answers, and before them a classifier's scores unless only the likeliest is
  /// wanted. The file takes the first `most` of those.
  ArrayPredictions(const Predictions& all, std::size_t most) : all_(all) {
    if (all.options.top > 1)
      throw InputError(
          "an array file holds every class or only the likeliest; give --top 1, or none");
    if ((all.schema.classes > 0 || all.is_binary()) && all.options.top == 0)
      arrays_.push_back(scores_of(all));
    if (arrays_.size() < most) arrays_.push_back(answers_of(all));
  }

  std::string encode(std::int64_t /*index*/, std::span<const float> outputs) const final {
    if (!is_finite(outputs)) throw Error("the model's output is not finite");
    std::string bytes;
    const std::size_t width = all_.graph.output_count();
    for (const OutputArray& array : arrays_) {
      for (std::size_t first = 0; first < outputs.size(); first += width)
        array.convert(outputs.subspan(first, width), bytes);
    }
    return bytes;
  }

 protected:
  const Predictions& all() const { return all_; }
  const std::vector<OutputArray>& arrays() const { return arrays_; }

 private:
  const Predictions& all_;
  std::vector<OutputArray> arrays_;
};

class NpyPredictions final : public ArrayPredictions {
 public:
  explicit NpyPredictions(const Predictions& all) : ArrayPredictions(all, 1) {}

  void begin(AtomicFile& file) override {
    constexpr std::int64_t kPrefixBytes = 10;
    constexpr std::int64_t kAlignment = 64;
    const OutputArray& array = arrays()[0];
    std::string header =
        fmt::format("{{'descr': '<{}4', 'fortran_order': False, 'shape': ({},), }}",
                    array.type == DataType::kInt32 ? 'i' : 'f',
                    fmt::join(batched(all().inputs.size(), array.row), ", "));
    header.resize(round_up(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes - 1,
                  ' ');
    std::string prefix("\x93NUMPY\1\0", 8);
    append_item(static_cast<std::uint16_t>(header.size() + 1), prefix);
    file.content().write(prefix + header + '\n');
  }

  void append(AtomicFile& file, const std::string& encoded) override {
    file.content().write(encoded);
  }
};

class Hdf5Predictions final : public ArrayPredictions {
 public:
  explicit Hdf5Predictions(const Predictions& all) : ArrayPredictions(all, 2) {}

  void begin(AtomicFile& file) override {
    if (file.partial_path().empty())
      reject_file(all().path, "is a stream, which HDF5 cannot write to");
    writer_ = hdf5::library(all().path).create(file.partial_path(), all().path);
    const Dataset& inputs = all().inputs;
    for (const OutputArray& array : arrays())
      writer_->add_array(array.name, batched(inputs.size(), array.row), array.type);
    const Schema& schema = all().schema;
    if (!schema.class_names.empty()) writer_->add_texts("classes", schema.class_names);
    if (!schema.target_columns.empty()) writer_->add_texts("targets", schema.target_columns);
    if (inputs.id_of(0))
      add_for_each("ids", [&](std::int64_t index) { return inputs.id_of(index).value(); });
    if (!number_in_name(inputs.name_of(0)))
      add_for_each("inputs", [&](std::int64_t index) { return inputs.name_of(index); });
  }

  void append(AtomicFile& /*file*/, const std::string& encoded) override {
    std::vector<std::string> items(arrays().size());
    Range rows{written_, written_};
    for (std::size_t at = 0; at < encoded.size(); ++rows.end) {
      for (std::size_t array = 0; array < items.size(); ++array) {
        const std::size_t bytes = element_count(arrays()[array].row) * sizeof(float);
        items[array].append(encoded, std::exchange(at, at + bytes), bytes);
      }
    }
    for (std::size_t array = 0; array < items.size() && !rows.empty(); ++array)
      writer_->write(arrays()[array].name, rows,
                     reinterpret_cast<const std::byte*>(items[array].data()));
    written_ = rows.end;
  }

  void end() override { writer_->close(); }

 private:
  void add_for_each(const std::string& name,
                    const std::function<std::string(std::int64_t)>& text_of) {
    std::vector<std::string> texts(all().inputs.size());
    for (std::int64_t index = 0; index < std::ssize(texts); ++index) texts[index] = text_of(index);
    writer_->add_texts(name, texts);
  }

  std::unique_ptr<hdf5::Writer> writer_;
  std::int64_t written_ = 0;
};

}  // namespace

std::unique_ptr<PredictionFormat> npy_predictions(const Predictions& predictions) {
  return std::make_unique<NpyPredictions>(predictions);
}
std::unique_ptr<PredictionFormat> hdf5_predictions(const Predictions& predictions) {
  return std::make_unique<Hdf5Predictions>(predictions);
}

}  // namespace halay

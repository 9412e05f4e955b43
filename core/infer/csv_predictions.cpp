#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/base/text.h"
#include "core/data/labels.h"
#include "core/data/sample_values.h"
#include "core/infer/logits.h"
#include "core/infer/prediction_format.h"
#include "core/io/csv_cell.h"
#include "core/io/unicode.h"

namespace halay {
namespace {

class CsvPredictions final : public PredictionFormat {
 public:
  explicit CsvPredictions(const Predictions& predictions)
      : inputs_(predictions.inputs),
        schema_(predictions.schema),
        outputs_(predictions.graph.output_count()),
        is_binary_(predictions.is_binary()),
        top_(std::min(predictions.options.top, schema_.classes)),
        logits_(predictions.options.logits),
        has_words_(has_worded_classes(schema_)) {}

  void begin(AtomicFile& file) override {
    std::string line = inputs_.id_of(0) ? "input," + csv_cell(schema_.id) : "input";
    line += schema_.classes > 0 ? class_columns() : number_columns();
    // Excel reads UTF-8 only after a byte-order mark. Other readers may trip over the mark, so a
    // file that is all ASCII has none.
    file.content().write((is_ascii(line) && all_names_are_ascii() ? "" : "\uFEFF") + line + '\n');
  }

  void append(AtomicFile& file, const std::string& encoded) override {
    file.content().write(encoded);
  }

  /// A sample of tokens has a row for each position that has a target, and any other has one row.
  std::string encode(std::int64_t index, std::span<const float> outputs) const override {
    std::string name = csv_cell(inputs_.name_of(index));
    // A negative number is no formula.
    if (const std::optional<std::string> id = inputs_.id_of(index))
      name += ',' + (number_in_name(*id) ? *id : csv_cell(*id));
    if (schema_.classes == 0) return name + number_cells(outputs) + '\n';
    if (is_binary_) return name + class_cells(std::array{0.0F, outputs[0]}) + '\n';
    if (!schema_.tokens) return name + class_cells(outputs) + '\n';
    const std::vector<TensorSpec> specs = inputs_.tensors();
    const SampleBuffer sample(specs);
    inputs_.read_tensors(index, sample.views());
    const auto weights = std::find_if(specs.begin(), specs.end(), [&](const TensorSpec& spec) {
      return spec.name == TensorSpec::kWeight && spec.shape == schema_.sample;
    });
    std::string lines;
    for (std::int64_t position = 0; position < schema_.sample[0]; ++position) {
      if (weights != specs.end() &&
          value_at(sample.views()[weights - specs.begin()], position) == 0)
        continue;
      lines +=
          fmt::format("{}:{}{}\n", name, position,
                      class_cells(outputs.subspan(position * schema_.classes, schema_.classes)));
    }
    return lines;
  }

 private:
  std::string score_column(const std::string& name) const {
    return ',' + csv_cell((logits_ ? "logit_" : "p_") + name);
  }

  std::string class_columns() const {
    std::string line = ",prediction,probability";
    for (std::int64_t place = 2; place <= top_; ++place)
      line += fmt::format(",prediction_{0},probability_{0}", place);
    for (std::int64_t index = 0; top_ == 0 && index < schema_.classes; ++index)
      line += score_column(schema_.class_name(index));
    return line;
  }

  std::string number_columns() const {
    std::string line;
    for (std::int64_t index = 0; index < outputs_; ++index)
      line +=
          ',' + csv_cell(outputs_ == 1 ? "prediction" : "prediction_" + schema_.output_name(index));
    for (std::int64_t index = 0; is_binary_ && index < outputs_; ++index)
      line += score_column(schema_.output_name(index));
    return line;
  }

  std::string class_cells(std::span<const float> outputs) const {
    std::string line;
    const std::vector<double> scores = log_softmax(outputs);
    const auto probability = [&](std::size_t place) {
      return static_cast<float>(std::exp(scores[place]));
    };
    for (const std::size_t place : indices_of_largest(scores, std::max<std::int64_t>(top_, 1))) {
      const std::string name = schema_.class_name(static_cast<std::int64_t>(place));
      line += fmt::format(",{},{}", has_words_ ? csv_cell(name) : name, probability(place));
    }
    for (std::size_t place = 0; top_ == 0 && place < scores.size(); ++place) {
      fmt::format_to(std::back_inserter(line), ",{}",
                     logits_ ? outputs[place] : probability(place));
    }
    return line;
  }

  std::string number_cells(std::span<const float> outputs) const {
    std::string line;
    for (std::int64_t index = 0; index < outputs_; ++index) {
      const Scale scale = schema_.output_scale(index);
      const float output = is_binary_ ? static_cast<float>(outputs[index] > 0) : outputs[index];
      // Added to a large mean, small differences between predictions would vanish in float32.
      line += scale == Scale() ? fmt::format(",{}", output)
                               : fmt::format(",{:.12g}", output * scale.deviation + scale.mean);
    }
    for (std::int64_t index = 0; is_binary_ && index < outputs_; ++index)
      line += fmt::format(",{}", logits_ ? outputs[index] : sigmoid(outputs[index]));
    return line;
  }

  bool all_names_are_ascii() const {
    for (std::int64_t index = 0; index < inputs_.size(); ++index) {
      if (!is_ascii(inputs_.name_of(index)) || !is_ascii(inputs_.id_of(index).value_or("")))
        return false;
    }
    return std::all_of(schema_.class_names.begin(), schema_.class_names.end(), is_ascii);
  }

  const Dataset& inputs_;
  const Schema& schema_;
  std::int64_t outputs_;
  bool is_binary_;
  std::int64_t top_;
  bool logits_;
  /// If this is false the classes are numbers, and a name such as -1 must not be escaped as a
  /// formula.
  bool has_words_;
};

}  // namespace

std::unique_ptr<PredictionFormat> csv_predictions(const Predictions& predictions) {
  const Shape& output = predictions.graph.output_shape();
  if (output.size() <= (predictions.schema.tokens ? 2U : 1U))
    return std::make_unique<CsvPredictions>(predictions);
  throw InputError(
      fmt::format("the model gives {} for a sample, which fits no row of a CSV file; write to a "
                  ".npy or an .h5 file",
                  shape_text(output)));
}

}  // namespace halay

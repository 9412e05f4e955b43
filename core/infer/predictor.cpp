#include "halay/infer/predictor.h"

#include "core/base/text.h"
#include "core/data/labels.h"
#include "core/data/sample_values.h"
#include "core/graph/model_impl.h"
#include "core/infer/logits.h"
#include "core/io/atomic_file.h"
#include "core/io/csv_cell.h"
#include "core/io/unicode.h"
#include "halay/comm/agreement.h"
#include "halay/data/loader.h"

namespace halay {
namespace {

class Rows {
 public:
  Rows(const Dataset& inputs, const Schema& schema, const PredictionOptions& options)
      : inputs_(inputs),
        schema_(schema),
        top_(std::min(options.top, schema.classes)),
        logits_(options.logits),
        has_words_(has_worded_classes(schema)) {}

  std::string header() const {
    // Excel reads UTF-8 only after a byte-order mark. Other readers may trip over the mark, so a
    // file that is all ASCII has none.
    std::string line = all_names_are_ascii() ? "input,prediction" : "\uFEFFinput,prediction";
    if (schema_.classes > 0) line += ",probability";
    for (std::int64_t place = 2; place <= top_; ++place)
      line += fmt::format(",prediction_{0},probability_{0}", place);
    for (std::int64_t index = 0; top_ == 0 && index < schema_.classes; ++index) {
      line += ',' + csv_cell((logits_ ? "logit_" : "p_") + schema_.class_name(index));
    }
    return line + '\n';
  }

  /// A sample of tokens has a row for each position that has a target, and any other has one row.
  std::string of_sample(std::int64_t index, std::span<const float> outputs) const {
    if (!schema_.tokens) return row(inputs_.name_of(index), outputs);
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
      lines += row(fmt::format("{}:{}", inputs_.name_of(index), position),
                   outputs.subspan(position * schema_.classes, schema_.classes));
    }
    return lines;
  }

 private:
  std::string row(const std::string& input, std::span<const float> outputs) const {
    std::string line = csv_cell(input);
    if (schema_.classes == 0) {
      const double value = outputs[0] * schema_.target.deviation + schema_.target.mean;
      // Added to a large mean, small differences between predictions would vanish in float32.
      return schema_.target == Scale() ? fmt::format("{},{}\n", line, outputs[0])
                                       : fmt::format("{},{:.12g}\n", line, value);
    }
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
    return line + '\n';
  }

  bool all_names_are_ascii() const {
    for (std::int64_t index = 0; index < inputs_.size(); ++index) {
      if (!is_ascii(inputs_.name_of(index))) return false;
    }
    return std::all_of(schema_.class_names.begin(), schema_.class_names.end(), is_ascii);
  }

  const Dataset& inputs_;
  const Schema& schema_;
  std::int64_t top_;
  bool logits_;
  /// If this is false the classes are numbers, and a name such as -1 must not be escaped as a
  /// formula.
  bool has_words_;
};

}  // namespace

void write_predictions(const Path& path, const DatasetPointer& inputs, const Schema& schema,
                       Model& model, Communicator& group, const PredictionOptions& options) {
  const Shape& output = model.graph().output_shape();
  if (output.size() > (schema.tokens ? 2U : 1U) || (schema.classes == 0 && output[0] > 1)) {
    throw_on_every_rank(InputError(fmt::format(
        "a row of predictions holds one class or one number, but model {} gives {} for a sample; "
        "use Model::outputs",
        model.graph().name(), shape_text(output))));
  }
  const Rows rows(*inputs, schema, options);
  std::optional<AtomicFile> file;
  run_on_root(group, [&] {
    try {
      if (path.has_parent_path()) make_folder(path.parent_path());
      file.emplace(path).content().write(rows.header());
    } catch (const Error& error) {
      throw InputError(error.what());
    }
  });

  const Communicator& replicas = model.replicas_in(group);
  // Unlike an evaluation, this holds all logits of a language model's batch.
  constexpr std::int64_t kMostOutputs = 4 << 20;
  const std::int64_t width = element_count(output);
  const std::int64_t round =
      std::clamp<std::int64_t>(kMostOutputs / width, 1, evaluation_batch(model.graph())) *
      replicas.size();
  Loader loader(inputs, {.global_batch = round, .shuffle = false, .full_shares = true}, replicas,
                model.device());
  std::optional<Loader::Batches> batches;
  for (std::int64_t first = 0; first < inputs->size(); first += round) {
    std::string text;
    run_together(group, [&] {
      if (batches) {
        ++*batches;
      } else {
        batches = loader.epoch(1);
      }
      const Batch& batch = **batches;
      const std::vector<float> outputs = model.outputs(batch);
      for (std::int64_t row = 0; layout_of(model).part() == 0 && row < batch.samples(); ++row) {
        text += rows.of_sample(first + batch.first_sample + row,
                               std::span(outputs).subspan(row * width, width));
      }
    });
    const std::vector<std::string> texts = gather_text(group, std::move(text));
    run_on_root(group, [&] {
      for (const std::string& lines : texts) file->content().write(lines);
    });
  }
  run_on_root(group, [&] { file->commit(); });
}

}  // namespace halay

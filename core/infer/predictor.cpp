#include "halay/infer/predictor.h"

#include "core/graph/model_impl.h"
#include "core/infer/prediction_format.h"
#include "core/io/unicode.h"
#include "halay/comm/agreement.h"
#include "halay/data/loader.h"

namespace halay {
namespace {

auto format_named(const std::string& extension) {
  if (extension == ".npy") return npy_predictions;
  return extension == ".h5" || extension == ".hdf5" ? hdf5_predictions : csv_predictions;
}

}  // namespace

bool names_array_file(const Path& path) {
  return format_named(lower_case(path.extension().string())) != csv_predictions;
}

void write_predictions(const Path& path, const DatasetPointer& inputs, const Schema& schema,
                       Model& model, Communicator& group, const PredictionOptions& options) {
  const Predictions predictions{path, *inputs, schema, model.graph(), options};
  // Only rank 0 needs to have been given the path.
  const std::string extension = broadcast_text(group, lower_case(path.extension().string()));
  std::optional<AtomicFile> file;
  std::unique_ptr<PredictionFormat> format;
  run_together(group, [&] { format = format_named(extension)(predictions); });
  run_on_root(group, [&] {
    try {
      if (path.has_parent_path()) make_folder(path.parent_path());
      format->begin(file.emplace(path));
    } catch (const Error& error) {
      throw InputError(error.what());
    }
  });

  const Communicator& replicas = model.replicas_in(group);
  // Unlike an evaluation, this holds all logits of a language model's batch.
  constexpr std::int64_t kMostOutputs = 4 << 20;
  const std::int64_t width = element_count(model.graph().output_shape());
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
        text += format->encode(first + batch.first_sample + row,
                               std::span(outputs).subspan(row * width, width));
      }
    });
    const std::vector<std::string> texts = gather_text(group, std::move(text));
    run_on_root(group, [&] {
      for (const std::string& encoded : texts) format->append(*file, encoded);
    });
  }
  run_on_root(group, [&] {
    format->end();
    file->commit();
  });
}

}  // namespace halay

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/infer/prediction_format.h"
#include "halay/comm/agreement.h"
#include "halay/infer/predictor.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/output_paths.h"
#include "launcher/runtime/trained_model.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

Path output_path(const Flags& flags) {
  Path out = flags.required_text("out");
  std::error_code ignored;
  if (std::filesystem::is_directory(out, ignored) || !out.has_filename())
    reject_file(out, "is a folder; --out names the file");
  refuse_harmful_output(flags, "out");
  if (flags.on("logits") && flags.has("top"))
    throw InputError("--logits gives every class a column; drop --top");
  return out;
}

void run_predict(const std::shared_ptr<Session>& session, const Flags& flags) {
  Path out;
  run_on_root(session->world(), [&] { out = output_path(flags); });
  TrainedModel trained(session, flags);
  DataSplits data = trained.open(false);
  Model& model = trained.load(data.schema);
  const LossTraits traits = model.graph().loss_spec().traits;
  if (traits.has_accuracy) data.schema.classes = model.graph().output_count();

  PredictionOptions options{.logits = flags.on("logits")};
  // A column for each word would make thousands of columns.
  if (traits.has_perplexity && !options.logits &&
      !names_array_file(flags.get<std::string>("out").value_or("")))
    options.top = 5;
  flags.read("top", options.top);
  write_predictions(out, data.test, data.schema, model, trained.job().world(), options);
  const std::int64_t samples = data.test->size();
  log::info(fmt::format("wrote {} to {}",
                        data.schema.tokens ? "the predictions for " + counted(samples, "sample")
                                           : counted(samples, "prediction"),
                        out.string()));
  trained.close();
}

}  // namespace

Command predict_command() {
  return {
      .name = "predict",
      .summary = "Write a row for each input: the test split, or data without labels.",
      .usage = "--weights FILE --data PATH --out FILE.csv [FLAGS]",
      .groups = trained_model_flags(
          "Prediction",
          {text_flag(
               "out", "FILE",
               "A CSV file or - for standard output, or a .npy or .h5 file. Rank 0 writes it."),
           integer_flag("top", 1, "Give only the N likeliest classes. Default: all, or 5 words."),
           switch_flag("logits", "Give each class's logit instead of its probability."),
           flag_of("model-parallel")}),
      .examples = R"(
  A folder of photos, on four ranks:
    mpirun -np 4 halay predict --weights runs/pets/model.safetensors --data photos --out pets.csv
  A mask for each image:
    halay predict --weights runs/cells --data cells.h5 --top 1 --out masks.npy
  ImageNet weights from PyTorch:
    halay predict --weights resnet18.safetensors --model resnet18 --top 5 \
        --data photo.jpg --out guess.csv
)",
      .run = run_predict};
}

}  // namespace halay::cli

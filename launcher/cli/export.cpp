#include "models/hugging_face/export.h"

#include "core/backends/cpu/cpu_device.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/output_paths.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/saved_model.h"
#include "models/onnx/export.h"

namespace halay::cli {
namespace {

void run_export(const Flags& flags) {
  const Path out = flags.required_text("out");
  const bool is_onnx = flags.required_text("format") == "onnx";
  if (is_onnx) refuse_harmful_output(flags, "out");
  SavedWeights saved = SavedWeights::read(flags.required_text("weights"));
  if (!saved.schema)
    reject_file(saved.path, "was not written by halay, so it does not describe its model");
  models::Definition model = saved.definition();
  if (const auto path = flags.get<std::string>("tokenizer"))
    model = saved.with_tokenizer(std::move(model), *path);
  saved.require_head(model);
  if (is_onnx) {
    const std::unique_ptr<Device> device = make_cpu_device(1);
    const Model loaded = saved.load_alone(model, *device);
    for (const std::string& line : models::onnx::write_file(out, loaded, saved.schema.value()))
      log::info(line);
  } else {
    saved.rename_for(model);
    models::hugging_face::write_folder(out, model, saved.schema.value(),
                                       std::move(saved.file.tensors), saved.path);
  }
  if (out != "-") print_result(out.string());
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .summary = "Write a model as an ONNX file, or a transformer as a Hugging Face folder.",
          .usage = "--weights FILE --format onnx|hf --out PATH",
          .groups =
              {{"Export",
                {text_flag("weights", "FILE",
                           "A safetensors file, or a run folder for its latest weights."),
                 choice_flag(
                     "format", {"hf", "onnx"},
                     "A folder that from_pretrained loads, or a file for ONNX Runtime and others."),
                 text_flag("out", "PATH", "The file, or a new or an empty folder."),
                 text_flag("tokenizer", "PATH",
                           "A tokenizer.json or its folder, for weights that have none.")}}},
          .examples = R"(
    halay export --weights runs/pets/best.safetensors --format onnx --out pets.onnx
    halay export --weights runs/tuned/best.safetensors --format hf --out tuned
)",
          .run_alone = run_export};
}

}  // namespace halay::cli

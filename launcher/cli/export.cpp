#include "models/hugging_face/export.h"

#include "core/base/files.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/saved_model.h"

namespace halay::cli {
namespace {

void run_export(const Flags& flags) {
  const Path out = flags.required_text("out");
  if (flags.required_text("format") == "onnx")
    throw InputError("--format onnx is not implemented; only --format hf is");
  SavedWeights saved = SavedWeights::read(flags.required_text("weights"));
  if (!saved.schema)
    reject_file(saved.path, "was not written by halay, so it does not describe its model");
  models::Definition model = saved.definition();
  if (const auto path = flags.get<std::string>("tokenizer"))
    model = saved.with_tokenizer(std::move(model), *path);
  saved.require_head(model);
  saved.rename_for(model);
  models::hugging_face::write_folder(out, model, saved.schema.value(),
                                     std::move(saved.file.tensors), saved.path);
  print_result(out.string());
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .summary = "Write a transformer as a folder that Hugging Face's from_pretrained loads.",
          .usage = "--weights FILE --format hf --out DIR",
          .groups = {{"Export",
                      {text_flag("weights", "FILE",
                                 "A safetensors file, or a run folder for its latest weights."),
                       choice_flag("format", {"hf", "onnx"}, "Only hf is implemented."),
                       text_flag("out", "DIR", "A new or an empty folder."),
                       text_flag("tokenizer", "PATH",
                                 "A tokenizer.json or its folder, for weights that have none.")}}},
          .examples = R"(
    halay export --weights runs/tuned/best.safetensors --format hf --out tuned
)",
          .run_alone = run_export};
}

}  // namespace halay::cli

#include "launcher/settings/model_flags.h"

#include "core/base/text.h"
#include "core/checkpoint/snapshot.h"
#include "core/checkpoint/weight_file.h"
#include "halay/halay.h"

namespace halay {
namespace {

constexpr const char* kSchemaKey = "halay.data";
constexpr const char* kSourceKey = "halay.model_file";
constexpr const char* kValuesKey = "halay.model_values";

std::string model_choices() {
  std::vector<std::string> names;
  for (const models::Definition& model : models::catalog()) names.push_back(model.name);
  names.emplace_back("a model file");
  return alternatives(names);
}

}  // namespace

Flag model_flag(const std::string& help) {
  return text_flag("model", "MODEL", fmt::format("{}: {}.", help, model_choices()));
}

models::Definition find_model(const std::string& name) {
  if (const models::Definition* model = models::find(name)) return *model;
  if (std::error_code ignored; name.find_first_of("./") == std::string::npos &&
                               !std::filesystem::is_regular_file(name, ignored)) {
    throw InputError(fmt::format("--model takes {}, not '{}'", model_choices(), name));
  }
  return models::read_model_file(name);
}

Flag set_flag() { return list_flag("set", "Change a model file's values: width=256,depth=3."); }

Flag sync_batch_norm_flag() {
  return switch_flag("sync-batch-norm",
                     "Take batch norm's statistics over all ranks: the default.");
}

Flag no_sync_batch_norm_flag() {
  return switch_flag("no-sync-batch-norm",
                     "Let each rank take batch norm's statistics on its own.");
}

Flag model_parallel_flag() {
  return integer_flag("model-parallel", 1, "Split large dense layers over groups of N ranks.", 1e6);
}

std::unique_ptr<Split> split_for(const Flags& flags, Communicator& world) {
  const auto parts = static_cast<int>(flags.get<std::int64_t>("model-parallel").value_or(1));
  require_same(world, "--model-parallel", std::to_string(parts));
  if (world.size() % parts != 0) {
    throw_on_every_rank(InputError(fmt::format(
        "--model-parallel {0} needs a multiple of {0} ranks, not {1}", parts, world.size())));
  }
  return parts > 1 ? std::make_unique<Split>(world, parts) : nullptr;
}

Flag data_flag() {
  return text_flag("data", "PATH", "IDX files, CIFAR batches, image folders, .npz, .csv or .txt.");
}

FlagGroup reading_flags() {
  return {
      "Reading the data",
      {text_flag("label", "COLUMN", "A table's target. Default: label."),
       list_flag("drop-columns", "Columns of a table that are no input, with commas between."),
       switch_flag("no-header", "A table has no header. Its columns are named 0, 1, 2 and so on."),
       choice_flag("prepare", {"auto", "none"},
                   "auto standardises a table's numbers, encodes its words and fills its empty "
                   "cells. Default: auto."),
       choice_flag(
           "target", {"classes", "number"},
           "What a table's labels are. Default: the model's, or for mlp what they look like."),
       choice_flag("decimal-mark", {"point", "comma"}, "Default: what the table shows."),
       text_flag(
           "encoding", "NAME",
           "Of a table or a text without a byte-order mark, such as windows-1252. Default: UTF-8."),
       integer_flag("window", 1, "The words of a text that make one sample. Default: 20.", 1e5),
       integer_flag("min-count", 1,
                    "Words that the training text uses less often are unknown. Default: 2."),
       integer_flag("classes", 2, "The count of classes. Default: what the labels show.", 1 << 20),
       integer_flag("image-size", 1,
                    "Scale image files to N by N. Default: their commonest size, or the model's if "
                    "that is over 256.",
                    8192),
       number_flag("pixel-max",
                   "The value in an array, a table or a 16-bit file that becomes 1. Default: by "
                   "the training data.",
                   1e-30),
       switch_flag("normalize",
                   "Normalise images as ImageNet weights expect. Default: as the starting weights "
                   "or the recipe do."),
       switch_flag("no-normalize", "Do not.")}};
}

DataOptions data_options(const models::Definition& model, const Flags& flags) {
  DataOptions options{
      .input = model.input, .regression = model.regression, .large_image_size = model.image_size};
  flags.read("label", options.label);
  flags.read("window", options.window);
  flags.read("min-count", options.min_count);
  flags.read("classes", options.classes);
  flags.read("image-size", options.image_size);
  options.drop_columns = split_list(flags.get<std::string>("drop-columns").value_or(""));
  flags.read("encoding", options.encoding);
  flags.read("pixel-max", options.pixel_max);
  options.no_header = flags.on("no-header");
  options.prepare = flags.get<std::string>("prepare") == "auto";
  if (const auto mark = flags.get<std::string>("decimal-mark"))
    options.decimal_mark = mark == "comma" ? ',' : '.';

  const std::string target = flags.get<std::string>("target").value_or("");
  if (model.input == InputKind::kRows) {
    options.regression = target == "number";
    if (target.empty()) options.quantities = DataOptions::Quantities::kRegress;
  } else if (!target.empty() && (target == "number") != model.regression) {
    throw InputError(fmt::format("--target {} does not fit {}, whose loss is {}", target,
                                 model.name, model.regression ? "mse" : "cross-entropy"));
  }
  if (target == "classes") options.quantities = DataOptions::Quantities::kClassify;
  return options;
}

std::optional<bool> switch_in(const Flags& flags, const std::string& name) {
  const std::optional<bool> on = flags.get<bool>(name);
  const std::optional<bool> off = flags.get<bool>("no-" + name);
  if (on == true && off == true)
    throw InputError(fmt::format("--{0} and --no-{0} contradict each other; give only one", name));
  if (off == true) return false;
  return on || !off ? on : std::optional(true);
}

Graph build_for(const models::Definition& model, const Schema& schema) {
  try {
    return model.build(schema.sample, schema.classes);
  } catch (const InputError& error) {
    if (schema.columns.empty() || schema.sample.size() != 3) throw;
    throw InputError(fmt::format(
        "{}; {} takes a table's row as an image of {}, so for other tables use --model mlp",
        error.what(), model.name, shape_text(schema.sample)));
  }
}

double loss_unit_of(const Schema& schema) {
  return schema.target.deviation * schema.target.deviation;
}

Path weights_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? weights_path(path) : path;
}

Metadata describe_weights(const models::Definition& model, const Schema& schema) {
  Metadata metadata{{kSchemaKey, schema.to_json()}};
  if (!model.source.empty()) metadata[kSourceKey] = model.source;
  if (!model.changed_values.empty()) metadata[kValuesKey] = model.changed_values;
  return metadata;
}

WeightsNotes WeightsNotes::share(Communicator& world, const TensorFile& file, const Path& path) {
  WeightsNotes notes{broadcast_text(world, model_name_in(file)),
                     broadcast_text(world, file.note(kSourceKey)),
                     broadcast_text(world, file.note(kValuesKey))};
  const std::string schema = broadcast_text(world, file.note(kSchemaKey));
  run_together(world, [&] {
    if (!schema.empty()) notes.schema = Schema::from_json(schema, path);
  });
  return notes;
}

std::int64_t outputs_in(Communicator& world, TensorFile& file, const models::Definition& model) {
  drop_optimizer_state(file.tensors);
  strip_wrapper_prefix(file.tensors, model.head + ".weight");
  const auto head = file.tensors.find(model.head + ".weight");
  std::array<std::int64_t, 1> outputs{head == file.tensors.end() || head->second.shape.empty() ||
                                              model.regression
                                          ? 0
                                          : head->second.shape[0]};
  world.broadcast(view_of(outputs));
  return outputs[0];
}

}  // namespace halay

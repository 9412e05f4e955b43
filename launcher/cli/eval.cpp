#include <cmath>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/metrics.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/cli/job_flags.h"

namespace halay::cli {
namespace {

std::string model_name_for(const Path& path, const TensorFile& weights, const Flags& flags) {
  std::string saved = model_name_in(weights);
  const std::optional<std::string> given = flags.get<std::string>("model");
  if (given) return find_model(*given).name;
  if (saved.empty()) reject_file(path, "does not say which model it is for; add --model");
  if (models::find(saved) == nullptr) {
    reject_file(path, fmt::format("is for model {}, which is not built in", saved));
  }
  return saved;
}

void run_eval(const std::shared_ptr<Session>& session, const Flags& flags) {
  Path weights_file;
  Path data_path;
  run_together(session->world(), [&] {
    weights_file = flags.required_text("weights");
    data_path = flags.required_text("data");
  });
  Context job(session, job_options(flags));
  Communicator& world = job.world();

  TensorFile weights;
  std::string name;
  run_on_root(world, [&] {
    weights = read_safetensors(weights_file);
    name = model_name_for(weights_file, weights, flags);
  });
  const models::BuiltIn& built_in = find_model(broadcast_text(world, name));

  DataSplits data;
  std::optional<Model> model;
  std::optional<Evaluator> evaluator;
  run_together(world, [&] {
    data = open_test_data(data_path, built_in.classes);
    model.emplace(built_in.build(data.test->sample_shape(), built_in.classes), job.device());
    evaluator.emplace(data.test, *model, world);
  });
  require_same(world, "the test data", data.test->fingerprint());
  run_on_root(world, [&] { import_weights(*model, std::move(weights), weights_file); });
  broadcast_parameters(*model, world);

  if (data.held_out) log::info("the data has no test split, so its held-out tenth is scored");
  const Score score = evaluator->evaluate();
  if (!std::isfinite(score.loss_sum)) throw_on_every_rank(Error("the test loss is not finite"));
  print_result(world, flags.on("json") ? to_json(score) : to_text(score));
  job.close();
}

}  // namespace

Command eval_command() {
  return {
      .name = "eval",
      .summary = "Score saved weights on the test split.",
      .usage = "--weights FILE --data PATH [FLAGS]",
      .groups = {{"Evaluation",
                  {text_flag("weights", "FILE", "A safetensors file, which rank 0 reads."),
                   text_flag("data", "PATH", "A folder with MNIST's IDX files, gzipped or not."),
                   model_flag("For weights that halay did not write"),
                   switch_flag("json", "Print loss, accuracy, correct and samples as JSON.")}},
                 job_flags()},
      .examples = R"(
  A run's latest weights:
    halay eval --weights runs/first/model.safetensors --data DIR
  Weights from PyTorch, on four ranks:
    mpirun -np 4 halay eval --weights net.safetensors --model mnist-cnn --data DIR --json
)",
      .run = run_eval};
}

}  // namespace halay::cli

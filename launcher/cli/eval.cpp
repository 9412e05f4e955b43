#include <cmath>

#include "core/base/log.h"
#include "core/train/metrics.h"
#include "halay/comm/agreement.h"
#include "halay/train/evaluator.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/trained_model.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

void run_eval(const std::shared_ptr<Session>& session, const Flags& flags) {
  TrainedModel trained(session, flags);
  Communicator& world = trained.job().world();
  const DataSplits data = trained.open(true);
  Model& model = trained.load(data.schema);

  if (data.held_out) {
    log::info("the weights were trained on this data, so only what they held out of it is scored");
  } else if (data.validation) {
    log::info("the data has no test split, so its validation split is scored");
  } else if (data.schema.hold_out.share > 0) {
    log::info("this is not the data that the weights held a part out of, so all of it is scored");
  }
  const Score score = Evaluator(data.test, model, world, data.schema).evaluate();
  if (!std::isfinite(score.loss_sum)) throw_on_every_rank(Error("the test loss is not finite"));
  for (const std::string& line : table_of_parts(score)) log::info(line);
  print_result(world, flags.on("json") ? to_json(score) : to_text(score));
  trained.close();
}

}  // namespace

Command eval_command() {
  return {
      .name = "eval",
      .summary = "Score saved weights on the test split, or on all of data without splits.",
      .usage = "--weights FILE --data PATH [FLAGS]",
      .groups = trained_model_flags(
          "Evaluation", {switch_flag("json", "Print all scores as JSON, also those of each class."),
                         flag_of("model-parallel")}),
      .examples = R"(
  A run's latest weights:
    halay eval --weights runs/first/model.safetensors --data DIR
  Weights from PyTorch, on four ranks:
    mpirun -np 4 halay eval --weights net.safetensors --model mnist-cnn --data DIR --json
  A Hugging Face folder:
    halay eval --model smollm2 --data book.txt --window 256
)",
      .run = run_eval};
}

}  // namespace halay::cli

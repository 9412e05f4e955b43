#include "core/base/log.h"
#include "core/train/metrics.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/training_run.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

void run_train(const std::shared_ptr<Session>& session, const Flags& flags) {
  const std::optional<EvalReport> last = run_training(session, flags);
  if (!last) return;
  for (const std::string& line : table_of_parts(last->score)) log::info(line);
  print_result(session->world(), flags.on("json") ? to_json(*last) : to_text(*last));
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model. With the same --out again, the run resumes.",
          .usage = "--model MODEL --data PATH --out DIR [FLAGS]",
          .groups = train_flags(),
          .examples = R"(
  Two epochs on two ranks:
    mpirun -np 2 halay train --model mnist-cnn --data DIR --out runs/first --epochs 2
  The same run, continued to four epochs on one rank:
    halay train --model mnist-cnn --data DIR --out runs/first --epochs 4
  A table, whose column "price" is to be predicted:
    halay train --model mlp --data houses.csv --label price --out runs/price
  A Hugging Face folder, fine-tuned on prompts and completions:
    mpirun -np 2 halay train --model smollm2 --data pairs.jsonl --out runs/tuned
  Another batch and another optimizer:
    halay train --model mnist-cnn --data DIR --out runs/sgd --global-batch 128 \
        --optimizer sgd --lr 0.05 --momentum 0.9 --lr-schedule cosine
)",
          .alternatives = alternative_settings(),
          .run = run_train};
}

}  // namespace halay::cli

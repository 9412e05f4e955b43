#include "launcher/settings/train_flags.h"

#include "launcher/settings/job_flags.h"
#include "launcher/settings/model_flags.h"

namespace halay {

std::vector<FlagGroup> train_flags() {
  constexpr double kMostEpochs = 1e6;
  constexpr double kLargestBatch = 1e9;
  return {
      {"Run",
       {model_flag("The model, whose recipe gives the defaults"), set_flag(), data_flag(),
        text_flag("out", "DIR", "The run folder. If it holds a checkpoint, the run resumes."),
        text_flag("config", "FILE", "A TOML file with these flags' names as keys. Flags win."),
        text_flag("init", "FILE", "Start from these safetensors weights, which rank 0 reads."),
        integer_flag("epochs", 1, "Stop after this epoch, counted from the run's start.",
                     kMostEpochs),
        integer_flag("steps", 1, "Stop after this step, counted from the run's start."),
        integer_flag("early-stop", 0,
                     "Stop after N epochs without a better validation score. 0 for never."),
        choice_flag("metric", {"accuracy", "loss"},
                    "What makes one better. Default: accuracy for classes, else loss.")}},
      {"Batch",
       {integer_flag("batch", 1, "Samples for each rank in a step.", kLargestBatch),
        integer_flag("global-batch", 1, "Samples for all ranks together; need not divide evenly.",
                     kLargestBatch),
        integer_flag("accumulate", 1, "Take a rank's batch in N passes, to save memory."),
        integer_flag("seed", 0, "For weights, order and dropout. Default: 0.", 1e19),
        switch_flag("no-shuffle", "Take samples in file order."),
        switch_flag("no-dropout", "Turn dropout off."),
        list_flag("augment", "Any of crop and flip, with commas between."),
        switch_flag("no-augment", "Turn the recipe's augmentation off."), sync_batch_norm_flag(),
        no_sync_batch_norm_flag(),
        integer_flag("cache-mib", 0,
                     "Keep decoded images if they fit in this on each host. Default: half of the "
                     "free memory.")}},
      reading_flags(),
      {"Optimizer",
       {choice_flag("optimizer", {"sgd", "rmsprop", "adam", "adamw"}, "Formulas as in PyTorch."),
        number_flag("lr",
                    "The rate, as given. Default: the recipe's, or another optimizer's usual one."),
        number_flag("momentum", "For sgd and rmsprop. Default: the recipe's.", 0, 1),
        number_flag("weight-decay", "Default: the recipe's, or else 0, but 0.01 for adamw."),
        integer_flag("warmup-steps", 0, "Raise the rate linearly over the first N steps."),
        choice_flag("lr-schedule", {"constant", "step", "cosine"},
                    "step divides the rate by 10 at half of the run, and again at three quarters."),
        number_flag("clip-norm", "Scale the summed gradient down to this norm. 0 for none."),
        compression_flag()}},
      {"Large models and slow links",
       {model_parallel_flag(),
        integer_flag("sync-every", 1, "Let each rank take N steps on its own between exchanges."),
        choice_flag("sync", {"average", "momentum", "elastic"},
                    "How they then combine. Default: average."),
        number_flag("sync-rate", "The outer step's rate (default: 0.7), or the elastic pull (0.9).",
                    0, 10),
        number_flag("sync-momentum", "The outer step's momentum. Default: 0.5.", 0, 1)}},
      {"Evaluation and output",
       {number_flag("validation",
                    "Hold this share of the training data out, to choose the best weights by. "
                    "Default: the data's own split, or 0.1 if it has no test split either.",
                    0, 0.9),
        text_flag("validation-data", "PATH", "Choose the best weights by this data instead."),
        text_flag("test-data", "PATH", "Score this instead of the data's own test split."),
        switch_flag("no-eval", "Do not evaluate after each epoch and at the end."),
        integer_flag("log-every", 1,
                     "Record and log every Nth step. Default: metrics.jsonl gets every step, and "
                     "the log a line every 10 s."),
        integer_flag("checkpoint-every", 1,
                     "Save every N steps, beside each epoch's end. Default: every 10 minutes."),
        integer_flag("sample-every", 1, "Print text at three temperatures every N steps."),
        integer_flag("keep", 1, "How many checkpoints to keep. Default: 3."), timeline_flag(),
        switch_flag("json", "Print the last evaluation as JSON.")}},
      job_flags()};
}

std::vector<std::vector<std::string>> rival_train_flags() {
  return {{"batch", "global-batch"},     {"epochs", "steps"},
          {"augment", "no-augment"},     {"sync-batch-norm", "no-sync-batch-norm"},
          {"normalize", "no-normalize"}, {"validation", "validation-data"}};
}

}  // namespace halay

#include "launcher/search/trial_trainer.h"

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/snapshot.h"
#include "core/train/metrics.h"
#include "halay/comm/agreement.h"
#include "launcher/search/trial_folders.h"

namespace halay::search {
namespace {

/// With one fold, the data is cut into this many parts, and the first is the validation split.
constexpr std::int64_t kPartsOfOneFold = 5;

/// Returns the step of the checkpoint from which a task that ends at `last_step` goes on. If there
/// is no such checkpoint, it empties the folder and returns 0.
std::int64_t find_start(const Path& folder, std::int64_t last_step) {
  try {
    const std::optional<Checkpoint> checkpoint = read_latest_checkpoint(folder);
    if (checkpoint && checkpoint->step <= last_step) return checkpoint->step;
  } catch (const InputError& error) {
    log::alert(fmt::format("{}; its trial starts afresh", error.what()));
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  return 0;
}

}  // namespace

TrainingData::Fold TrialTrainer::fold_of(const TrainingData& data, std::int64_t fold) const {
  if (takes_validation_split(data)) return data.whole();
  return data.fold(folds_ > 1 ? folds_ : kPartsOfOneFold, fold);
}

SavedWeights& TrialTrainer::starting_weights(const Trial& trial, Communicator& ranks) {
  const Path& folder = trial.definition.folder;
  if (!init_.path.empty() || folder.empty()) return init_;
  run_together(ranks, [&] {
    if (!folders_.contains(folder)) folders_.emplace(folder, SavedWeights::read(folder));
  });
  return folders_.at(folder);
}

const TrainingData& TrialTrainer::data_for(const Trial& trial, Communicator& ranks) {
  DataOptions options;
  std::string key;
  run_together(ranks, [&] {
    // Other models' values cannot change how data is read, and a bad one fails only its own trial.
    const bool reads_tokens =
        trial.definition.input == InputKind::kTokens || trial.flags.has("tokenizer");
    const models::Definition model =
        reads_tokens ? trial.settings.applied_to(trial.definition) : trial.definition;
    options = trial.settings.reading(model);
    key = trial.settings.reading_key(model);
  });
  for (const auto& [known, data] : data_) {
    if (known == key) return data;
  }
  options.needs_validation = false;  // --early-stop is for the refit.
  SavedWeights& init = starting_weights(trial, ranks);
  const std::int64_t outputs = init.outputs_for(trial.definition, ranks);
  read_as_for(init, options.format > 1 ? outputs : 0, options);
  if (data_.size() > 1) data_.pop_back();
  TrainingData data(trial.flags.required_text("data"), options, {&ranks, job_.threads()},
                    data_.empty() ? nullptr : &data_.front().second);
  const DataSplits& splits = data.splits();
  require_same(ranks, "the training data", splits.train->fingerprint());
  const std::int64_t limit = cache_limit_bytes(trial.flags, splits.schema, free_memory_bytes()) /
                             divide_up(job_.local_size(), ranks.size());
  splits.train->cache(ranks, limit);
  splits.train->fill_cache(ranks, job_.threads());
  if (takes_validation_split(data))
    splits.validation->cache(ranks, limit - splits.train->cached_bytes());
  return data_.emplace_back(key, std::move(data)).second;
}

Report TrialTrainer::train(const Trial& trial, const Order& order, const Rules& rules) {
  const TrainingData& all = data_for(trial, group_);
  models::Definition definition;
  TrainingData::Fold fold;
  run_together(group_, [&] {
    definition = trial.settings.applied_to(trial.definition);
    fold = fold_of(all, rules.fold_of(order.task.run));
  });
  DataSplits& data = fold.data;
  data.test = nullptr;
  TrainingParts parts({definition, trial.settings, data, all.can_mirror()}, job_, group_);
  // The schedule spans the whole trial, even if this task takes only its first steps.
  TrainOptions options = parts.options();
  options.steps = divide_up(options.steps, order.task.divisor);
  options.evaluate = true;
  options.early_stop = 0;
  options.metric = metric_named(rules.metric);
  options.keep = trial.flags.get<std::int64_t>("keep").value_or(1);

  std::int64_t start = 0;
  std::optional<log::Redirect> own_log;
  run_on_root(group_, [&] {
    start = find_start(order.folder, options.steps);
    make_folder(order.folder);
    own_log.emplace(order.folder / kTrialLog, order.name);
    log::info(
        fmt::format("{}; steps {} to {}", parts.settings().summary(), start + 1, options.steps));
  });
  Trainer trainer(group_, order.folder, Trainer::Role::kTrial);
  if (trainer.checkpoint_metadata().empty())
    parts.load_initial_weights(starting_weights(trial, group_));
  const TrainResult result =
      trainer.fit(parts.model(), parts.optimizer(), parts.loader(), data, options);
  if (result.status == TrainResult::Status::kInterrupted)
    return {result.steps > start ? Report::Kind::kSaved : Report::Kind::kUnsaved};

  const Score& score = result.evaluation.value().score;
  const std::int64_t epoch_steps = parts.loader().steps_per_epoch();
  const std::int64_t batch = trial.settings.sampler_options().global_batch;
  Report report{.divisor = order.task.divisor,
                .result = {.loss = score.loss() + fold.unknown_word_loss,
                           .accuracy = score.accuracy(),
                           .samples = result.steps / epoch_steps * data.train->size() +
                                      result.steps % epoch_steps * batch}};
  for (const auto& [metric, value] : score.figures) report.result.figures[name_of(metric)] = value;
  return report;
}

}  // namespace halay::search

#include "launcher/search/trials.h"

#include <spdlog/fmt/ranges.h>

#include <array>
#include <cmath>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/checkpoint/snapshot.h"
#include "core/train/training_loop.h"
#include "halay/comm/agreement.h"
#include "halay/train/evaluator.h"

namespace halay::search {
namespace {

/// With one fold, the data is cut into this many parts, and the first is the validation split.
constexpr std::int64_t kPartsOfOneFold = 5;

class StopIfCancelled final : public Callback {
 public:
  explicit StopIfCancelled(const std::atomic<bool>& cancelled) : cancelled_(cancelled) {}

  void on_step(const StepReport& /*report*/, TrainerRequests& requests) override {
    requests.stop = requests.stop || cancelled_;
  }

 private:
  const std::atomic<bool>& cancelled_;
};

}  // namespace

TrainingData::Fold TrialRunner::fold_of(const TrainingData& data, std::int64_t fold) const {
  if (takes_validation_split(data)) return data.whole();
  return data.fold(folds_ > 1 ? folds_ : kPartsOfOneFold, fold);
}

SavedWeights& TrialRunner::starting_weights(const Trial& trial, Communicator& ranks) {
  const Path& folder = trial.definition.folder;
  if (!init_.path.empty() || folder.empty()) return init_;
  run_together(ranks, [&] {
    if (!folders_.contains(folder)) folders_.emplace(folder, SavedWeights::read(folder));
  });
  return folders_.at(folder);
}

const TrainingData& TrialRunner::data_for(const Trial& trial, Communicator& ranks) {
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

std::optional<TrialRunner::Outcome> TrialRunner::run(const Trial& trial, const FoldTask& task,
                                                     std::string state) {
  const Stopwatch clock;
  std::optional<Outcome> outcome;
  try {
    outcome = train(trial, task, std::move(state));
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    outcome = Outcome{.result = {.error = error.what()}};
  }
  if (outcome) outcome->result.seconds = clock.elapsed().count();
  return outcome;
}

std::optional<TrialRunner::Outcome> TrialRunner::train(const Trial& trial, const FoldTask& task,
                                                       std::string state) {
  const TrainingData& all = data_for(trial, group_);
  models::Definition definition;
  TrainingData::Fold fold;
  run_together(group_, [&] {
    definition = trial.settings.applied_to(trial.definition);
    fold = fold_of(all, task.fold);
  });
  const DataSplits& data = fold.data;
  TrainingParts parts({definition, trial.settings, data, all.can_mirror()}, job_, group_);
  Model& model = parts.model();
  DistributedOptimizer& optimizer = parts.optimizer();
  if (broadcast_text(group_, state.empty() ? "" : "yes").empty()) {
    parts.load_initial_weights(starting_weights(trial, group_));
  } else {
    std::optional<Checkpoint> saved;
    run_on_root(group_,
                [&] { saved = as_checkpoint(from_safetensors(std::move(state)), "a state"); });
    restore_checkpoint(std::move(saved), model, optimizer, group_);
  }

  // The schedule spans the whole trial, even if this task takes only its first steps.
  const std::int64_t last = divide_up(parts.options().steps, task.divisor);
  StopIfCancelled canceller(cancelled_);
  Trainer trainer(group_);
  trainer.add(canceller);
  const TrainResult result =
      trainer.fit(model, optimizer, parts.loader(), {},
                  {.steps = last, .schedule = parts.options().schedule, .quiet = true});
  if (result.status != TrainResult::Status::kFinished) return std::nullopt;

  std::optional<Evaluator> evaluator;
  run_together(group_, [&] { evaluator.emplace(data.validation, model, group_, data.schema); });
  const Score score = evaluator->evaluate();
  require_finite(score, "validation", last);

  const std::int64_t epoch_steps = parts.loader().steps_per_epoch();
  const std::int64_t samples = last / epoch_steps * data.train->size() +
                               last % epoch_steps * trial.settings.sampler_options().global_batch;
  Outcome outcome{{.loss = score.loss() + fold.unknown_word_loss,
                   .accuracy = score.accuracy(),
                   .samples = samples}};
  for (const auto& [metric, value] : score.figures) outcome.result.figures[name_of(metric)] = value;
  if (task.divisor == 1) return outcome;
  sharded_state(model, optimizer, group_.size()).gather(group_, [&](NamedTensors sharded) {
    outcome.state = to_safetensors(Snapshot(model, optimizer, {}).content(std::move(sharded)));
  });
  return outcome;
}

}  // namespace halay::search

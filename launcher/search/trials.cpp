#include "launcher/search/trials.h"

#include <spdlog/fmt/ranges.h>

#include <array>
#include <cmath>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/checkpoint/snapshot.h"
#include "core/train/stepper.h"
#include "halay/comm/agreement.h"
#include "halay/train/evaluator.h"
#include "launcher/settings/model_flags.h"

namespace halay::search {
namespace {

/// With one fold, the first of so many parts validates.
constexpr std::int64_t kPartsOfOneFold = 5;

std::string describe(const DataOptions& options) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {}", static_cast<int>(options.input),
                     options.regression, options.window, options.min_count, options.image_size,
                     options.large_image_size, options.normalize, options.prepare,
                     options.pixel_max, fmt::join(options.drop_columns, ","));
}

}  // namespace

TrainingData::Fold TrialRunner::fold_of(const TrainingData& data, std::int64_t fold) const {
  if (takes_validation_split(data)) return data.whole();
  return data.fold(folds_ > 1 ? folds_ : kPartsOfOneFold, fold);
}

const TrainingData& TrialRunner::data_for(const Trial& trial, Communicator& ranks) {
  DataOptions options;
  run_together(ranks, [&] { options = trial.settings.reading(trial.definition); });
  const std::string key = describe(options);
  for (const auto& [known, data] : data_) {
    if (known == key) return data;
  }
  options.needs_validation = false;  // --early-stop is for the refit.
  const std::int64_t outputs = outputs_in(ranks, init_.file, trial.definition);
  follow(init_, options.format > 1 ? outputs : 0, options);
  if (data_.size() > 1) data_.pop_back();
  TrainingData data(trial.flags.required_text("data"), options, {&ranks, job_.threads()},
                    data_.empty() ? nullptr : &data_.front().second);
  const DataSplits& splits = data.splits();
  require_same(ranks, "the training data", splits.train->fingerprint());
  const auto mib = trial.flags.get<std::int64_t>("cache-mib");
  const std::int64_t limit =
      (mib ? *mib << 20 : free_memory_bytes() / 2) / divide_up(job_.local_size(), ranks.size());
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
  Learner learner({definition, trial.settings, data, all.can_mirror()}, job_, group_);
  Model& model = learner.model();
  DistributedOptimizer& optimizer = learner.optimizer();
  if (broadcast_text(group_, state.empty() ? "" : "yes").empty()) {
    learner.start(init_);
  } else {
    std::optional<Checkpoint> saved;
    run_on_root(group_,
                [&] { saved = as_checkpoint(from_safetensors(std::move(state)), "a state"); });
    restore_checkpoint(std::move(saved), model, optimizer, group_);
  }

  const std::int64_t last = divide_up(learner.schedule().total_steps, task.divisor);
  Stepper stepper(model, optimizer, [](std::int64_t step, const Score& score, Seconds /*time*/) {
    require_finite(score, "training", step);
  });
  for (const Batch& batch : learner.loader().steps({optimizer.steps() + 1, last + 1})) {
    optimizer.set_learning_rate(learner.schedule().at(batch.step));
    stepper.step(batch);
    if (agree_to_cancel()) return std::nullopt;
  }
  stepper.pause();
  std::optional<Evaluator> evaluator;
  run_together(group_, [&] { evaluator.emplace(data.validation, model, group_); });
  const Score score = evaluator->evaluate();
  require_finite(score, "validation", last);

  const std::int64_t epoch_steps = learner.loader().sampler().steps_per_epoch();
  const std::int64_t samples = last / epoch_steps * data.train->size() +
                               last % epoch_steps * trial.settings.sampler_options().global_batch;
  Outcome outcome{{.loss = score.loss() + fold.unknown_word_loss,
                   .accuracy = score.accuracy(),
                   .samples = samples}};
  run_on_root(group_, [&] {
    if (task.divisor > 1) outcome.state = to_safetensors(Snapshot(model, optimizer, {}).content());
  });
  return outcome;
}

bool TrialRunner::agree_to_cancel() {
  std::array<bool, 1> any{cancelled_};
  group_.allreduce(view_of(any), ReduceOp::kMax);
  return any[0];
}

}  // namespace halay::search

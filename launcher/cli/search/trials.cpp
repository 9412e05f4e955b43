#include "launcher/cli/search/trials.h"

#include <spdlog/fmt/ranges.h>

#include <array>
#include <cmath>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/train/snapshot.h"
#include "core/train/stepper.h"
#include "halay/comm/agreement.h"
#include "halay/train/evaluator.h"

namespace halay::cli {
namespace {

/// With one fold, the first of so many parts validates.
constexpr std::int64_t kPartsOfOneFold = 5;

std::string describe(const DataOptions& options) {
  return fmt::format("{} {} {} {} {} {} {} {}", static_cast<int>(options.input), options.regression,
                     options.window, options.min_count, options.image_size,
                     options.large_image_size, options.normalize,
                     fmt::join(options.drop_columns, ","));
}

}  // namespace

DataSplits TrialRunner::fold_of(const DataSplits& all, const models::Definition& model,
                                std::int64_t fold) const {
  const std::int64_t parts = folds_ == 1 ? kPartsOfOneFold : folds_;
  DataSplits data = model.input == InputKind::kWords
                        ? contiguous_fold(all.train, parts, fold, all.schema.sample[0])
                        : stratified_fold(all.train, parts, fold);
  data.schema = all.schema;
  return data;
}

const DataSplits& TrialRunner::data_for(const Trial& trial, Communicator& ranks) {
  DataOptions options = trial.settings.reading(trial.definition);
  const std::string key = describe(options);
  for (const auto& [known, data] : data_) {
    if (known == key) return data;
  }
  // With it, no part of the training data is held out.
  options.test_data = trial.flags.get<std::string>("test-data");
  // A word's id means something only in the vocabulary that the weights were trained with.
  if (options.input == InputKind::kWords) options.known = init_schema_;
  if (data_.size() > 1) data_.pop_back();
  DataSplits data;
  run_together(ranks, [&] { data = open_data(trial.flags.required_text("data"), options); });
  data.test = nullptr;
  require_same(ranks, "the training data", data.train->fingerprint());
  const auto mib = trial.flags.get<std::int64_t>("cache-mib");
  const std::int64_t limit = mib ? *mib << 20 : free_memory_bytes() / 2;
  data.train->cache(ranks, limit / divide_up(job_.local_size(), ranks.size()));
  data.train->fill_cache(ranks, job_.threads());
  return data_.emplace_back(key, std::move(data)).second;
}

std::optional<TrialRunner::Outcome> TrialRunner::run(const Trial& trial, const Unit& unit,
                                                     std::string state) {
  const Stopwatch clock;
  std::optional<Outcome> outcome;
  try {
    outcome = train(trial, unit, std::move(state));
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    outcome = Outcome{.result = {.error = error.what()}};
  }
  if (outcome) outcome->result.seconds = clock.elapsed().count();
  return outcome;
}

std::optional<TrialRunner::Outcome> TrialRunner::train(const Trial& trial, const Unit& unit,
                                                       std::string state) {
  const DataSplits& all = data_for(trial, group_);
  models::Definition definition;
  DataSplits data;
  run_together(group_, [&] {
    definition = trial.settings.applied_to(trial.definition);
    data = fold_of(all, definition, unit.fold);
  });
  Learner learner({definition, trial.settings, trial.flags, data}, job_, group_);
  Model& model = learner.model();
  DistributedOptimizer& optimizer = learner.optimizer();
  if (broadcast_text(group_, state.empty() ? "" : "yes").empty()) {
    learner.start(init_, trial.flags.get<std::string>("init"));
  } else {
    std::optional<Checkpoint> saved;
    run_on_root(group_,
                [&] { saved = as_checkpoint(from_safetensors(std::move(state)), "a state"); });
    restore_checkpoint(std::move(saved), model, optimizer, group_);
  }

  const std::int64_t last = divide_up(learner.schedule().total_steps, unit.divisor);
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
  run_together(group_, [&] { evaluator.emplace(data.test, model, group_); });
  const Score score = evaluator->evaluate();
  require_finite(score, "validation", last);

  const std::int64_t epoch_steps = learner.loader().sampler().steps_per_epoch();
  const std::int64_t samples = last / epoch_steps * data.train->size() +
                               last % epoch_steps * trial.settings.sampler_options().global_batch;
  Outcome outcome{{.loss = score.loss(), .accuracy = score.accuracy(), .samples = samples}};
  run_on_root(group_, [&] {
    if (unit.divisor > 1) outcome.state = to_safetensors(Snapshot(model, optimizer, {}).content());
  });
  return outcome;
}

bool TrialRunner::agree_to_cancel() {
  std::array<bool, 1> any{cancelled_};
  group_.allreduce(view_of(any), ReduceOp::kMax);
  return any[0];
}

}  // namespace halay::cli

#include "core/train/asynchronous_rounds.h"

#include <spdlog/fmt/ranges.h>

#include <iterator>
#include <sstream>

#include "core/base/text.h"
#include "core/graph/model_impl.h"
#include "core/train/recent_records.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// This has the count of the rank that saves, and then that of each rank.
constexpr const char* kOwnStepsKey = "halay.own_steps";

}  // namespace

void AsynchronousRounds::on_start(const StartReport& report, TrainerRequests& /*requests*/) {
  std::istringstream text(entry_of(report.checkpoint, kOwnStepsKey));
  const std::vector<std::int64_t> saved(std::istream_iterator<std::int64_t>(text), {});
  // After a loss or on another rank count, every rank has the state of the one that saved.
  const bool has_own_state = std::ssize(saved) == parts_.group.size() + 1 &&
                             !report.checkpoint.contains(kRecentRecordsKey);
  if (!saved.empty()) strategy_.own_steps = saved[has_own_state ? parts_.group.rank() + 1 : 0];
  own_steps_ = parts_.group.gather_sizes({strategy_.own_steps});
}

void AsynchronousRounds::on_save(Metadata& notes) {
  notes[kOwnStepsKey] = fmt::format("{} {}", strategy_.own_steps, fmt::join(own_steps_, " "));
}

void AsynchronousRounds::run(std::int64_t last) {
  reported_ = steps_before_ = parts_.optimizer.steps();
  // The batches of a window are read while the last one's commit travels.
  const auto seek = [&](Range window) {
    if (!window.empty()) parts_.batches.seek(window);
  };
  std::exception_ptr failure;
  Range window = strategy_.begin_round({reported_ + 1, last + 1}, hooks_.wants_pause);
  for (seek(window); !window.empty();) {
    std::vector<StepResult> results;
    try {
      results = take_window(window);
    } catch (const Error& error) {
      // Only this rank has found that the run has diverged, so it tells the others below.
      if (!error.on_every_rank()) throw;
      failure = std::current_exception();
    }
    const Centre::News news = strategy_.commit(std::move(results), seek);
    pass_on(news.results);
    window = news.window;
  }
  pass_on(strategy_.end_round().results);
  parts_.optimizer.set_steps(reported_);
  run_together(parts_.group, [&] {
    if (failure) std::rethrow_exception(failure);
  });
  own_steps_ = parts_.group.gather_sizes({strategy_.own_steps});
}

std::vector<StepResult> AsynchronousRounds::take_window(Range window) {
  DistributedOptimizer& optimizer = parts_.optimizer;
  optimizer.set_steps(window.begin - 1);
  std::vector<double> rates;
  std::vector<StepResult> results;
  const auto score_through = [&](std::int64_t last) {
    for (std::int64_t step = window.begin + std::ssize(results); step <= last; ++step) {
      const Score score = optimizer.score(step);
      require_finite(score, "training", step);
      results.push_back({step, rates[results.size()], score.loss_sum, score.correct, score.samples,
                         score.targets, score.weight, score.gradient_norm, score.tokens});
    }
  };
  for (std::int64_t step = window.begin; step < window.end; ++step) {
    rates.push_back(hooks_.take_step(next_batch(parts_.batches, step)));
    score_through(step - optimizer.lag());
  }
  score_through(window.end - 1);
  return results;
}

void AsynchronousRounds::pass_on(const std::vector<StepResult>& results) {
  if (results.empty()) return;
  std::vector<StepReport> reports;
  for (const StepResult& each : results) {
    reports.push_back(
        {.step = each.step,
         .score = {each.loss_sum, each.correct, each.samples, each.targets, each.weight,
                   parts_.model.impl().loss().traits, each.gradient_norm, each.tokens},
         .learning_rate = each.learning_rate,
         .commit = {{each.turn.rank, steps_before_ + each.turn.number, each.turn.staleness}}});
  }
  reported_ = results.back().step;
  hooks_.report(std::move(reports));
}

}  // namespace halay

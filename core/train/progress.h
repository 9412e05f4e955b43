#pragma once

#include <optional>

#include "core/train/metrics.h"
#include "halay/base/clock.h"

namespace halay {

/// Tells the user how training goes: a bar on a terminal, plain lines in a log.
class Progress {
 public:
  struct Options {
    std::int64_t last_step = 0;
    std::int64_t last_epoch = 0;
    /// Plain lines come every so many steps. With 0, every ten seconds.
    std::int64_t line_every = 0;
    /// The terminal's width, or 0 for plain lines.
    int columns = 0;
  };

  explicit Progress(const Options& options) : options_(options) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void on_step(const StepReport& report);

  /// Sums up the steps since the last call, at an epoch's end or the run's.
  void on_pause(std::int64_t step, std::int64_t epoch, const std::optional<EvalReport>& evaluation);

 private:
  struct Tally {
    Score score;
    std::int64_t steps = 0;
    double seconds = 0;

    void add(const StepReport& report);
    double samples_per_second() const { return static_cast<double>(score.samples) / seconds; }
  };

  bool due(std::int64_t step) const;

  Options options_;
  Tally launch_;
  Tally epoch_;
  Tally unshown_;
  Stopwatch since_shown_;
};

}  // namespace halay

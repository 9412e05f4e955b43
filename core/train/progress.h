#pragma once

#include <string>

#include "core/train/time_left.h"

namespace halay {

/// Tells the user how training goes, with a bar on a terminal and plain lines in a log.
class Progress final : public Callback {
 public:
  /// Plain lines come every `line_every` steps, or with 0 every ten seconds. `columns` is the
  /// terminal's width, or 0 for plain lines. `time_left` outlives this object, and hears of each
  /// step first.
  Progress(std::int64_t line_every, int columns, const TimeLeft& time_left)
      : line_every_(line_every), columns_(columns), time_left_(time_left) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() override;

  void on_start(const StartReport& report, TrainerRequests& requests) override;
  void on_step(const StepReport& report, TrainerRequests& requests) override;
  void on_epoch_end(const EpochReport& report) override;

 private:
  struct Tally {
    Score score;
    std::int64_t steps = 0;
    double seconds = 0;
    double sum_of_norms = 0;

    void add(const StepReport& report);
    /// Lists the loss, the perplexity, the gradient's mean norm and the speed. The second and the
    /// third are left out as far as the text would be longer than `room`.
    std::string text(std::int64_t room = INT64_MAX) const;
  };

  bool due(std::int64_t step) const;
  /// The log's lines have only the time of day, so this logs each new date.
  void log_date();

  std::int64_t line_every_;
  int columns_;
  const TimeLeft& time_left_;
  std::string logged_date_;
  std::int64_t last_step_ = 0;
  std::int64_t last_epoch_ = 0;
  std::int64_t first_step_ = 0;
  Tally epoch_;
  Tally unshown_;
  Stopwatch since_shown_;
};

}  // namespace halay

#pragma once

#include <optional>
#include <string>

#include "core/base/wait_clock.h"

namespace halay::supervisor {

/// Follows what the ranks of one launch report about their lives, and says when a failed launch may
/// be ended.
class RankEvents {
 public:
  /// Any event counts as a sign of life.
  void take(const std::string& event);

  /// Notes the exit status of a rank, as the launcher has logged it.
  void note_status(int status) { first_status_ = first_status_.value_or(status); }

  /// Returns whether the launch has failed, and no survivor can save any more.
  bool is_beyond_saving() const;

  /// Returns the exit status of the first rank that failed, which the launcher's own may hide.
  std::optional<int> first_status() const { return first_status_; }
  bool have_all_ended() const { return started_ > 0 && ended_ == started_; }
  /// Returns whether a Trainer with a run folder has started, so that the same command resumes.
  bool has_trained() const { return has_trained_; }
  /// Returns whether a rank of such a Trainer has died or has stopped answering.
  bool has_lost_trainer() const { return has_lost_trainer_; }
  /// Returns whether survivors have set out to save.
  bool has_survivors() const { return rescuing_.has_value(); }
  bool has_rescued() const { return rescued_.has_value(); }
  /// Returns a sentence that names the first rank to fail, if a signal has ended it.
  const std::string& death() const { return death_; }

  /// Returns the time since the last event. Call it often.
  Seconds silence() { return silence_.read(); }

 private:
  void take_end(const std::string& details);
  void take_failure(int status);

  int started_ = 0;
  int ended_ = 0;
  bool is_training_ = false;
  bool has_trained_ = false;
  bool has_lost_trainer_ = false;
  std::optional<int> first_status_;
  std::string death_;
  std::optional<Stopwatch> failed_;
  std::optional<Stopwatch> rescuing_;
  /// This starts again whenever a survivor reports that it is still at work.
  Stopwatch since_rescuing_;
  std::optional<Stopwatch> rescued_;
  WaitClock silence_;
};

}  // namespace halay::supervisor

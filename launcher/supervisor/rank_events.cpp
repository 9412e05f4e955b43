#include "launcher/supervisor/rank_events.h"

#include <csignal>
#include <sstream>

#include "core/base/exit_status.h"
#include "core/base/supervision.h"
#include "core/base/text.h"

namespace halay::supervisor {
namespace {

/// How long the launcher gets to exit after a failure. mpirun would wait forever for a host that
/// has lost its link, and srun waits long for ranks that are stuck.
constexpr Seconds kExitLimit{3};
/// How long survivors may be silent. They notice a loss only between two ops or in a collective.
constexpr Seconds kRescueLimit{30};
/// A save may hang for good on a file system whose server was the lost host.
constexpr Seconds kLongestRescue{3600};
/// A rank that has timed out logs its error just after the save.
constexpr Seconds kErrorLimit{1};

}  // namespace

void RankEvents::take(const std::string& event) {
  using namespace supervision;  // NOLINT(google-build-using-namespace)
  silence_ = WaitClock();
  if (event == kStarted) ++started_;
  if (event == kTraining) is_training_ = has_trained_ = true;
  if (event == kTrained || event == kStopping) is_training_ = false;
  if (event == kRescuing && !rescuing_) rescuing_.emplace();
  if (event == kRescuing) since_rescuing_.restart();
  if (event == kRescuing || event == kRescued || event == kPeerLost) has_lost_trainer_ = true;
  if (event == kRescued) rescued_.emplace();
  if (event.starts_with(kEnded)) take_end(event.substr(kEnded.size()));
  if (int status = 0;
      event.starts_with(kFailed) && std::istringstream(event.substr(kFailed.size())) >> status)
    take_failure(status);
}

void RankEvents::take_end(const std::string& details) {
  ++ended_;
  int status = 0;
  std::string rank;
  std::string host;
  std::istringstream(details) >> status >> rank >> host;
  if (status > 128 && status < 128 + NSIG && !first_status_) {
    death_ = fmt::format("rank {} on {} was ended by signal {}", rank, host, status - 128);
    has_lost_trainer_ = has_lost_trainer_ || is_training_;
  }
  if (status != kExitDone) take_failure(status);
}

void RankEvents::take_failure(int status) {
  note_status(status);
  if (!failed_) failed_.emplace();
}

bool RankEvents::is_beyond_saving() const {
  if (rescued_) return failed_ || rescued_->elapsed() > kErrorLimit;
  if (rescuing_) {
    return have_all_ended() || since_rescuing_.elapsed() > kRescueLimit ||
           rescuing_->elapsed() > kLongestRescue;
  }
  if (!failed_) return false;
  // The shells of a failed trainer may live on, so the launcher would not end by itself.
  if (has_trained_ && have_all_ended() && first_status_ != kExitStopped) return true;
  return failed_->elapsed() > (is_training_ ? kRescueLimit : kExitLimit);
}

}  // namespace halay::supervisor

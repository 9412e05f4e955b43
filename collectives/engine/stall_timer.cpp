#include "collectives/engine/stall_timer.h"

#include <algorithm>
#include <cmath>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

constexpr Seconds kLatestWarning{60};
/// An Excuse holds for at most this long, so that even a save that hangs on its file system ends
/// the job.
constexpr Seconds kLongestExcuse{3600};
/// Other ranks wait this much longer than the lowest waiting rank, so that it alone reports the
/// stall and its exit ends them.
constexpr Seconds kReportDelay{3};

}  // namespace

void StallTimer::check(const ProbeMessage& own, std::int64_t ticket, std::string_view operation,
                       int awaited_peer) {
  const Seconds now = elapsed();
  const Seconds warning = std::min(timeout_ / 2, kLatestWarning);
  const Seconds answer_timeout = warning / 2;
  if (now < Seconds(0.01)) return;
  ProbeMessage answer = own;
  answer.waiting = true;
  answer.waiting_for_excused = is_for_excused_;
  stall_probe_.listen(answer);
  asks_all_ = asks_all_ || !defers_to_parent(now, answer_timeout);
  if (asks_all_ && now - asked_at_ > answer_timeout / 2) {
    stall_probe_.ask_all();
    asked_at_ = now;
  }
  if (!asks_all_ || asked_at_ == Seconds()) return;

  const StallProbe::Diagnosis diagnosis = stall_probe_.diagnose(ticket, answer_timeout);
  is_for_excused_ = diagnosis.silent.empty() && !diagnosis.excused.empty() && now < kLongestExcuse;
  if (now < warning) return;
  if (is_for_excused_) excused_at_ = now;
  defers_ = defers_ || !diagnosis.first_to_wait;
  const Seconds silence = now - excused_at_;
  if (!warned_ && !defers_ && (silence >= warning || now >= kLatestWarning)) {
    log::alert(describe_stall(diagnosis, Seconds(std::round(now.count() * 10) / 10), operation,
                              awaited_peer) +
               "; still waiting");
    warned_ = true;
  }
  if (silence > timeout_ + (defers_ ? kReportDelay : Seconds())) {
    stall_probe_.announce_give_up();
    throw CommunicationError(describe_stall(diagnosis, timeout_, operation, awaited_peer));
  }
}

bool StallTimer::defers_to_parent(Seconds now, Seconds answer_timeout) {
  const int rank = transport_.rank();
  if (rank == 0) return false;
  const int parent = rank & (rank - 1);
  if (now - parent_asked_at_ > answer_timeout / 8) {
    stall_probe_.ask(parent);
    parent_asked_at_ = now;
  }
  if (now < answer_timeout / 2) return true;
  const std::optional<ProbeMessage> answer = stall_probe_.answer_of(parent, answer_timeout / 3);
  if (!answer || !answer->waiting) return false;
  defers_ = true;
  is_for_excused_ = answer->waiting_for_excused;
  if (is_for_excused_) excused_at_ = now;
  // Near the deadline this rank needs its own diagnosis, in case the parent does not end the job.
  return now - excused_at_ < timeout_ - 1.5 * answer_timeout;
}

std::string StallTimer::describe_stall(const StallProbe::Diagnosis& diagnosis, Seconds time,
                                       std::string_view operation, int awaited_peer) const {
  const auto about = [&](const std::vector<int>& ranks, std::string_view cause) {
    const std::string others =
        ranks.size() > 1
            ? fmt::format(" (nor from {})", counted(std::ssize(ranks) - 1, "other rank"))
            : "";
    return fmt::format("no answer from rank {} on {}{} for {:g} s during {}: {}", ranks[0],
                       transport_.host_of(ranks[0]), others, time.count(), operation, cause);
  };
  if (!diagnosis.silent.empty()) return about(diagnosis.silent, "it is frozen, dead or cut off");
  // This case comes before the next two, since ranks that are behind may only be waiting for the
  // rank that has given up.
  if (const std::vector<int>& ranks = diagnosis.given_up; !ranks.empty()) {
    return fmt::format("{} cannot finish, since rank {} on {} has given up waiting", operation,
                       ranks[0], transport_.host_of(ranks[0]));
  }
  if (!diagnosis.excused.empty())
    return about(diagnosis.excused, "it is still reading, saving or evaluating");
  if (!diagnosis.behind.empty())
    return about(diagnosis.behind, "it is running, but has not started this collective");
  return about({awaited_peer}, "it has started this collective, but no data comes");
}

}  // namespace halay::collectives

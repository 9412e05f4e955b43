#pragma once

#include <string>
#include <string_view>

#include "halay/base/clock.h"

// Ranks report events to `halay run` with these functions. Standard error is the only channel that
// every launcher forwards, so an event is a line on it: a marker that is secret to the launch, and
// then the event's text.
namespace halay::supervision {

/// This variable holds the marker, without `kMarkStart`.
inline constexpr const char* kMarkVariable = "HALAY_MARK";
/// This variable holds the folder events of the job's earlier launches, separated by spaces.
inline constexpr const char* kEarlierVariable = "HALAY_EARLIER_EVENTS";
/// This variable holds the process id of the shell that has started the rank, and waits for it.
inline constexpr const char* kShellVariable = "HALAY_RANK_SHELL";
/// This variable is set if `halay run` would restart the job after the loss of a rank.
inline constexpr const char* kWillRestartVariable = "HALAY_WILL_RESTART";
/// The marker starts with ASCII's record separator, which does not occur in logs.
inline constexpr char kMarkStart = '\x1E';

/// The shell that starts each rank reports this event.
inline constexpr std::string_view kStarted = "started";
/// That shell also reports its command's end, and appends the status, the rank and the host.
inline constexpr std::string_view kEnded = "ended-";
/// That shell repeats this event, if `halay run` has no other way to tell that its host lives.
inline constexpr std::string_view kAlive = "alive";
/// These two enclose the work of a Trainer with a run folder, whose survivors can save.
inline constexpr std::string_view kTraining = "training";
inline constexpr std::string_view kTrained = "trained";
/// No host but rank 0's sees such a Trainer's run folder.
inline constexpr std::string_view kUnshared = "unshared";
/// Such a Trainer has failed because another rank does not answer.
inline constexpr std::string_view kPeerLost = "peer-lost";
/// A survivor of a lost rank repeats the first of these at `kRescuingInterval`, while it saves or
/// waits for its turn. The second says that all is saved that can be.
inline constexpr std::string_view kRescuing = "rescuing";
inline constexpr std::string_view kRescued = "rescued";
inline constexpr Seconds kRescuingInterval{0.5};
/// The rank is exiting without having closed the job. Its exit status is appended.
inline constexpr std::string_view kFailed = "failed-";
/// halay is stopping on request. If it reports no save, this launch has made no progress.
inline constexpr std::string_view kStopping = "stopping";
/// A stop request has interrupted a script that has no way to save.
inline constexpr std::string_view kInterrupted = "interrupted";
/// These three say that the job has claimed a folder, found earlier work in it, or saved in it.
/// `about` appends the folder's identity.
inline constexpr std::string_view kClaimed = "claimed-";
inline constexpr std::string_view kResumed = "resumed-";
inline constexpr std::string_view kSaved = "saved-";

/// Returns `kind` followed by a hash of `subject`, as one word.
std::string about(std::string_view kind, std::string_view subject);

/// Reports `event`, or does nothing outside `halay run`. Every call after the first is
/// async-signal-safe.
void report(std::string_view event);

bool happened_earlier(const std::string& event);

/// Keeps the launcher from ending the other ranks if this one dies, so that `halay run` decides
/// when they end. It does nothing outside `halay run`.
void hide_death_from_launcher();

}  // namespace halay::supervision

#pragma once

#include <string>
#include <string_view>

// Ranks report events to `halay run` with these functions. Standard error is the only channel that
// every launcher forwards, so an event is a line on it: a marker that is secret to the launch, and
// then the event's text.
namespace halay::supervision {

/// This variable holds the marker, without `kMarkStart`.
inline constexpr const char* kMarkVariable = "HALAY_MARK";
/// This variable holds the folder events of the job's earlier launches, separated by spaces.
inline constexpr const char* kEarlierVariable = "HALAY_EARLIER_EVENTS";
/// The marker starts with ASCII's record separator, which does not occur in logs.
inline constexpr char kMarkStart = '\x1E';

/// The shell that starts each rank reports this event.
inline constexpr std::string_view kStarted = "started";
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

}  // namespace halay::supervision

#pragma once

#include <string>
#include <string_view>

// What ranks tell `halay run`. Standard error is the one way back that every launcher has, so an
// event is a line there: a mark that is secret to the launch, and then the event's text.
namespace halay::supervision {

/// Holds the mark, without `kMarkStart`.
inline constexpr const char* kMarkVariable = "HALAY_MARK";
/// Holds the events about folders from the job's earlier launches, with spaces between.
inline constexpr const char* kEarlierVariable = "HALAY_EARLIER_EVENTS";
/// ASCII's record separator, which no log has.
inline constexpr char kMarkStart = '\x1E';

/// From the shell that starts each rank.
inline constexpr std::string_view kStarted = "started";
/// The rank is ending without having closed the job. Its status follows.
inline constexpr std::string_view kFailed = "failed-";
/// halay is stopping on request. Unless it has reported a save, it has got no further.
inline constexpr std::string_view kStopping = "stopping";
/// A request to stop has interrupted a script, which has no way to save.
inline constexpr std::string_view kInterrupted = "interrupted";
/// The job has taken a folder, has found earlier work in it, or has saved in it. `about` adds
/// which.
inline constexpr std::string_view kClaimed = "claimed-";
inline constexpr std::string_view kResumed = "resumed-";
inline constexpr std::string_view kSaved = "saved-";

/// `kind`, and one word that stands for `subject`.
std::string about(std::string_view kind, std::string_view subject);

/// Does nothing outside `halay run`. After a first call it is safe in a signal handler.
void report(std::string_view event);

bool happened_earlier(const std::string& event);

}  // namespace halay::supervision

#pragma once

#include <string_view>

// Each call writes one line to standard error. Any thread may log.
namespace halay::log {

/// Drops info and warnings from now on. Every rank but rank 0 calls this when it joins a job.
void mute();

void info(std::string_view message);
void warning(std::string_view message);
/// Logs a warning that is never muted.
void alert(std::string_view message);

/// Errors are never muted, since one rank may be the only one that knows what went wrong.
void error(std::string_view message);

/// Keeps `text` on a terminal's last line, below later log lines. An empty text removes it.
void set_status_line(std::string_view text);

}  // namespace halay::log

#pragma once

#include <string_view>

// One line a call, on standard error, from any thread.
namespace halay::log {

/// Drops info and warnings from here on. Every rank but the first does this on joining a job.
void mute();

void info(std::string_view message);
void warning(std::string_view message);
/// A warning that is never muted.
void alert(std::string_view message);

/// Never muted: a rank may be the only one to know what went wrong.
void error(std::string_view message);

/// Keeps `text` on a terminal's last line, below later log lines. An empty text removes it.
void set_status_line(std::string_view text);

}  // namespace halay::log

#pragma once

#include <string>
#include <string_view>

#include "core/base/files.h"

// Each call writes one line to standard error. Any thread may log.
namespace halay::log {

/// Drops info and warnings from now on. Every rank but rank 0 calls this when it joins a job.
void mute();

void info(std::string_view message);
/// Logs info that reaches standard error under a `Redirect` too.
void progress(std::string_view message);
/// Logs info that is never muted.
void announce(std::string_view message);
void warning(std::string_view message);
/// Logs a warning that is never muted.
void alert(std::string_view message);

/// Errors are never muted, since one rank may be the only one that knows what went wrong.
void error(std::string_view message);

/// Keeps `text` on a terminal's last line, below later log lines. An empty text removes it.
void set_status_line(std::string_view text);

/// While this object lives, its thread's lines go to the end of a file, even on a muted rank.
/// Progress, warnings and errors also reach standard error, after `name`.
class Redirect {
 public:
  Redirect(const Path& path, std::string name);
  Redirect(const Redirect&) = delete;
  Redirect& operator=(const Redirect&) = delete;
  ~Redirect();

  void write(std::string_view line);
  const std::string& name() const { return name_; }

 private:
  File file_;
  std::string name_;
};

}  // namespace halay::log

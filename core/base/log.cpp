#include "core/base/log.h"

#include <spdlog/fmt/chrono.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdio>
#include <ctime>
#include <mutex>

#include "core/base/text.h"

namespace halay::log {
namespace {

class Console {
 public:
  Console() { logger_.set_pattern("[%H:%M:%S] %v"); }

  void mute() { logger_.set_level(spdlog::level::err); }

  void write(spdlog::level::level_enum level, std::string_view prefix, std::string_view message) {
    if (!logger_.should_log(level)) return;
    const std::lock_guard lock(mutex_);
    if (!status_.empty()) draw("");
    logger_.log(level, "{}{}", prefix, printable(message));
    if (!status_.empty()) draw(status_);
  }

  void set_status(std::string_view text) {
    const std::lock_guard lock(mutex_);
    if (text == status_) return;
    status_ = text;
    draw(status_);
  }

 private:
  static void draw(std::string_view text) {
    const std::string line = fmt::format("\r{}\x1b[K", text);
    (void)std::fputs(line.c_str(), stderr);
  }

  // This logger is not in spdlog's registry, so it does not affect a user's own loggers.
  spdlog::logger logger_{"halay", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::mutex mutex_;
  std::string status_;
};

Console& console() {
  static Console instance;
  return instance;
}

thread_local Redirect* redirect = nullptr;

void write(spdlog::level::level_enum level, std::string_view prefix, std::string_view message) {
  if (redirect == nullptr) return console().write(level, prefix, message);
  redirect->write(fmt::format("{}{}", prefix, message));
  console().write(spdlog::level::err, prefix, fmt::format("{}: {}", redirect->name(), message));
}

}  // namespace

Redirect::Redirect(const Path& path, std::string name)
    : file_(File::open_to_append(path)), name_(std::move(name)) {
  redirect = this;
}

Redirect::~Redirect() { redirect = nullptr; }

void Redirect::write(std::string_view line) {
  file_.write(
      fmt::format("[{:%H:%M:%S}] {}\n", fmt::localtime(std::time(nullptr)), printable(line)));
}

void mute() { console().mute(); }
void info(std::string_view message) {
  if (redirect != nullptr) return redirect->write(message);
  write(spdlog::level::info, "", message);
}
void progress(std::string_view message) { write(spdlog::level::info, "", message); }
void announce(std::string_view message) { write(spdlog::level::err, "", message); }
void warning(std::string_view message) { write(spdlog::level::warn, "warning: ", message); }
void alert(std::string_view message) { write(spdlog::level::err, "warning: ", message); }
void error(std::string_view message) { write(spdlog::level::err, "error: ", message); }
void set_status_line(std::string_view text) { console().set_status(text); }

}  // namespace halay::log

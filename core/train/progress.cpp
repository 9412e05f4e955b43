#include "core/train/progress.h"

#include <spdlog/fmt/chrono.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/metrics.h"
#include "halay/base/range.h"

namespace halay {
namespace {

constexpr Seconds kBarInterval{0.2};
constexpr Seconds kLineInterval{10};
/// The figures leave this much of a line for the bar and its margins.
constexpr int kLeastBarColumns = 12;

/// The result is narrower than the terminal, since a wrapped line cannot be redrawn.
std::string with_bar(const std::string& left, const std::string& right, double done, int columns) {
  const auto spare = columns - 1 - static_cast<int>(left.size() + right.size()) - 4;
  const int width = std::min(spare, 40);
  if (width < 5) return fmt::format("{} {}", left, right).substr(0, columns - 1);
  const std::string filled(static_cast<std::size_t>(done * width), '#');
  return fmt::format("{} [{:.<{}}] {}", left, filled, width, right);
}

}  // namespace

void Progress::Tally::add(const StepReport& report) {
  score += report.score;
  score.traits = report.score.traits;
  ++steps;
  seconds += report.seconds;
  sum_of_norms += report.score.gradient_norm;
}

std::string Progress::Tally::text(std::int64_t room) const {
  const bool has_tokens = score.tokens > 0;
  const double rate = static_cast<double>(has_tokens ? score.tokens : score.samples) / seconds;
  const std::string loss = fmt::format("loss {:#.4g}", score.loss());
  const std::string speed =
      fmt::format(", {:.{}f} {}/s", rate, rate < 10 ? 2 : 0, has_tokens ? "tokens" : "samples");
  const std::string perplexity = score.traits.has_perplexity ? ", " + perplexity_text(score) : "";
  const std::string norm = sum_of_norms > 0 ? fmt::format(", gradient norm {:.3g}",
                                                          sum_of_norms / static_cast<double>(steps))
                                            : "";
  for (const std::string& more : {perplexity + norm, norm}) {
    if (std::ssize(loss) + std::ssize(more) + std::ssize(speed) <= room)
      return fmt::format("{}{}{}", loss, more, speed);
  }
  return loss + speed;
}

Progress::~Progress() { log::set_status_line(""); }

bool Progress::due(std::int64_t step) const {
  const bool first = step == first_step_;
  if (columns_ > 0) return first || since_shown_.elapsed() >= kBarInterval;
  if (line_every_ > 0) return step % line_every_ == 0;
  return first || since_shown_.elapsed() >= kLineInterval;
}

void Progress::log_date() {
  const std::string date = fmt::format("{:%Y-%m-%d}", fmt::localtime(std::time(nullptr)));
  if (std::exchange(logged_date_, date) != date) log::info("the date is " + date);
}

void Progress::on_start(const StartReport& report, TrainerRequests& /*requests*/) {
  first_step_ = report.step + 1;
  last_step_ = report.last_step;
  last_epoch_ = divide_up(last_step_, report.steps_per_epoch);
}

void Progress::on_step(const StepReport& report, TrainerRequests& /*requests*/) {
  for (Tally* tally : {&epoch_, &unshown_}) tally->add(report);
  if (!due(report.step)) return;

  const std::string place =
      fmt::format("epoch {}/{} step {}/{}", report.epoch, last_epoch_, report.step, last_step_);
  const std::string time = fmt::format(", {} left", duration_text(time_left_.estimate()));
  if (columns_ > 0) {
    const double done = static_cast<double>(report.step) / static_cast<double>(last_step_);
    const std::int64_t room = columns_ - kLeastBarColumns - std::ssize(place) - std::ssize(time);
    log::set_status_line(with_bar(place, unshown_.text(room) + time, done, columns_));
  } else {
    log_date();
    const std::string line = fmt::format("{}: {}{}", place, unshown_.text(), time);
    // A search's own log would be flooded by the first line of each short trial.
    const bool is_first = line_every_ == 0 && report.step == first_step_;
    (is_first ? log::info : log::progress)(line);
  }
  unshown_ = {};
  since_shown_.restart();
}

void Progress::on_epoch_end(const EpochReport& report) {
  log::info(fmt::format("epoch {}, up to step {}: {}{}", report.epoch, report.step,
                        epoch_.steps > 0 ? "train " + epoch_.text() : "trained before this launch",
                        report.evaluation ? "; " + to_text(*report.evaluation) : ""));
  epoch_ = {};
}

}  // namespace halay

#include "core/train/progress.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/metrics.h"
#include "halay/base/range.h"

namespace halay {
namespace {

constexpr Seconds kBarInterval{0.2};
constexpr Seconds kLineInterval{10};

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
  ++steps;
  seconds += report.seconds;
}

Progress::~Progress() { log::set_status_line(""); }

bool Progress::due(std::int64_t step) const {
  const bool first = launch_.steps == 1;
  if (columns_ > 0) return first || since_shown_.elapsed() >= kBarInterval;
  if (line_every_ > 0) return step % line_every_ == 0;
  return first || since_shown_.elapsed() >= kLineInterval;
}

void Progress::on_start(const StartReport& report, TrainerRequests& /*requests*/) {
  last_step_ = report.last_step;
  last_epoch_ = divide_up(last_step_, report.steps_per_epoch);
}

void Progress::on_step(const StepReport& report, TrainerRequests& /*requests*/) {
  for (Tally* tally : {&launch_, &epoch_, &unshown_}) tally->add(report);
  if (!due(report.step)) return;

  const auto steps_left = static_cast<double>(last_step_ - report.step);
  const Seconds left{steps_left * launch_.seconds / static_cast<double>(launch_.steps)};
  const std::string place =
      fmt::format("epoch {}/{} step {}/{}", report.epoch, last_epoch_, report.step, last_step_);
  const std::string figures =
      fmt::format("loss {:#.4g}, {:.0f} samples/s, {} left", unshown_.score.loss(),
                  unshown_.samples_per_second(), duration_text(left));
  if (columns_ > 0) {
    const double done = 1 - steps_left / static_cast<double>(last_step_);
    log::set_status_line(with_bar(place, figures, done, columns_));
  } else {
    log::info(fmt::format("{}: {}", place, figures));
  }
  unshown_ = {};
  since_shown_.restart();
}

void Progress::on_epoch_end(const EpochReport& report) {
  log::info(fmt::format("epoch {}, up to step {}: train loss {:#.4g}, {:.0f} samples/s{}",
                        report.epoch, report.step, epoch_.score.loss(), epoch_.samples_per_second(),
                        report.evaluation ? "; " + to_text(*report.evaluation) : ""));
  epoch_ = {};
}

}  // namespace halay

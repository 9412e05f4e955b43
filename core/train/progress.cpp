#include "core/train/progress.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr Seconds kBarInterval{0.2};
constexpr Seconds kLineInterval{10};

/// Never as wide as the terminal: a wrapped line cannot be redrawn.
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
  if (options_.columns > 0) return first || since_shown_.elapsed() >= kBarInterval;
  if (options_.line_every > 0) return step % options_.line_every == 0;
  return first || since_shown_.elapsed() >= kLineInterval;
}

void Progress::on_step(const StepReport& report) {
  for (Tally* tally : {&launch_, &epoch_, &unshown_}) tally->add(report);
  if (!due(report.step)) return;

  const auto steps_left = static_cast<double>(options_.last_step - report.step);
  const Seconds left{steps_left * launch_.seconds / static_cast<double>(launch_.steps)};
  const std::string place = fmt::format("epoch {}/{} step {}/{}", report.epoch, options_.last_epoch,
                                        report.step, options_.last_step);
  const std::string figures =
      fmt::format("loss {:#.4g}, {:.0f} samples/s, {} left", unshown_.score.loss(),
                  unshown_.samples_per_second(), duration_text(left));
  if (options_.columns > 0) {
    const double done = 1 - steps_left / static_cast<double>(options_.last_step);
    log::set_status_line(with_bar(place, figures, done, options_.columns));
  } else {
    log::info(fmt::format("{}: {}", place, figures));
  }
  unshown_ = {};
  since_shown_.restart();
}

void Progress::on_pause(std::int64_t step, std::int64_t epoch,
                        const std::optional<EvalReport>& evaluation) {
  log::info(fmt::format("epoch {}, up to step {}: train loss {:#.4g}, {:.0f} samples/s{}", epoch,
                        step, epoch_.score.loss(), epoch_.samples_per_second(),
                        evaluation ? "; " + to_text(*evaluation) : ""));
  epoch_ = {};
}

}  // namespace halay

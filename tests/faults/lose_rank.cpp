// Trains a model with batch norm, and kills one rank from a callback in the first launch:
//   lose_rank RUN_FOLDER [MOMENT RANK]
#include <halay/halay.h>

#include <csignal>
#include <filesystem>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

constexpr std::int64_t kStepsPerEpoch = 10;
constexpr std::int64_t kLastStep = 3 * kStepsPerEpoch;

/// It also halves the rate after each epoch, so a result shows whether each epoch has ended once.
class Killer final : public Callback {
 public:
  Killer(std::string moment, Path run, DistributedOptimizer& optimizer)
      : moment_(std::move(moment)), run_(std::move(run)), optimizer_(optimizer) {}

  void on_start(const StartReport& report, TrainerRequests& /*requests*/) override {
    if (report.step > 0) optimizer_.set_learning_rate(std::stod(report.checkpoint.at("rate")));
  }

  void on_step(const StepReport& report, TrainerRequests& /*requests*/) override {
    die_if("step", report.step == 14);
    if (moment_ == "exception" && report.step == 14) throw std::runtime_error("planted");
    die_if("last-step", report.step == kLastStep);
    if (moment_ != "unwritten-records" || report.step != 14) return;
    std::filesystem::resize_file(run_ / "metrics.jsonl", 1000);
    die_if("unwritten-records", true);
  }

  void on_evaluation(const EvalReport& report, TrainerRequests& requests) override {
    // The weights of the first epoch stay the best, so only that epoch's end can save them.
    requests.save_as_best = report.epoch == 1;
    die_if("evaluation", report.epoch == 1);
  }

  void on_epoch_end(const EpochReport& report) override {
    optimizer_.set_learning_rate(optimizer_.learning_rate() / 2);
    die_if("epoch-end", report.epoch == 1);
  }

  void on_save(Metadata& notes) override {
    notes["rate"] = std::to_string(optimizer_.learning_rate());
  }

  void on_pause(std::int64_t step) override { die_if("save", step == kStepsPerEpoch); }

 private:
  void die_if(std::string_view moment, bool is_now) const {
    if (is_now && moment == moment_) (void)std::raise(SIGKILL);
  }

  std::string moment_;
  Path run_;
  DistributedOptimizer& optimizer_;
};

void train(const Path& run, std::string moment, int victim) {
  Context job = init({.device = DeviceKind::kCpu});
  const Shape image{8, 8, 1};
  Model model(models::resnet20(image, 10), job.device());
  DistributedOptimizer optimizer(Adam{.lr = 0.004}, model, job.world());
  const DataSplits data{.train = std::make_shared<NumberedSamples>(6 * kStepsPerEpoch, image, 10),
                        .validation = std::make_shared<NumberedSamples>(9, image, 10)};
  Loader loader(data.train, {.global_batch = 6}, job.world(), job.device());
  if (job.rank() != victim || environment_integer("HALAY_RESTART_COUNT") > 0) moment.clear();
  Killer killer(moment, run, optimizer);
  Trainer trainer(job.world(), run);
  trainer.add(killer);
  trainer.fit(model, optimizer, loader, data, {.steps = kLastStep});
  job.close();
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    halay::test::train(argv[1], argc == 4 ? argv[2] : "", argc == 4 ? std::stoi(argv[3]) : -1);
    return 0;
  } catch (const std::exception& error) {
    halay::log::error(error.what());
    return 1;
  }
}

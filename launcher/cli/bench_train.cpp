#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/train/stepper.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/cli/job_flags.h"
#include "launcher/cli/run_settings.h"

namespace halay::cli {
namespace {

constexpr std::int64_t kWarmupSteps = 3;
constexpr std::int64_t kDefaultSteps = 30;

class RandomSamples final : public Dataset {
 public:
  RandomSamples(const models::BuiltIn& model, std::int64_t size) : model_(model), size_(size) {}

  std::int64_t size() const override { return size_; }
  Shape sample_shape() const override { return model_.bench_sample; }
  std::int64_t classes() const override { return model_.classes; }

  std::int32_t read(std::int64_t index, std::span<float> sample) const override {
    const Random random = Random(0, RandomPurpose::kSyntheticData).fork(index);
    for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = random.uniform(i);
    return static_cast<std::int32_t>(random.below(sample.size(), classes()));
  }

 private:
  const models::BuiltIn& model_;
  std::int64_t size_;
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::int64_t largest_peak_memory_mib(Communicator& world) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::array<std::int64_t, 1> mib{usage.ru_maxrss / 1024};
  world.allreduce(view_of(mib), ReduceOp::kMax);
  return mib[0];
}

/// The median time of `steps` steps on one batch that stays on the device.
double time_steps(const Context& job, const models::BuiltIn& built_in, const RunSettings& settings,
                  std::int64_t steps) {
  Model model(built_in.build(built_in.bench_sample, built_in.classes), job.device(),
              settings.model_options());
  DistributedOptimizer optimizer(settings.optimizer(), model, job.world());
  broadcast_parameters(model, job.world());
  const SamplerOptions sampling = settings.sampler_options();
  Loader loader(std::make_shared<RandomSamples>(built_in, sampling.global_batch), sampling,
                job.world(), job.device());

  std::vector<double> seconds;
  Stepper stepper(model, optimizer, [&](std::int64_t step, const Score& /*score*/, Seconds time) {
    if (step > kWarmupSteps) seconds.push_back(time.count());
  });
  const RateSchedule schedule = settings.schedule(kWarmupSteps + steps);
  for (Batch batch = *loader.epoch(1); std::ssize(seconds) < steps; ++batch.step) {
    optimizer.set_learning_rate(schedule.at(batch.step));
    stepper.step(batch);
  }
  job.device().drain(Queue::kCompute);
  return median(seconds);
}

void run_bench_train(const std::shared_ptr<Session>& session, const Flags& flags) {
  const models::BuiltIn* built_in = nullptr;
  run_together(session->world(), [&] { built_in = &find_model(flags.required_text("model")); });
  Context job(session, job_options(flags));

  Flags training = flags;
  const std::int64_t batch = flags.get<std::int64_t>("batch").value_or(built_in->bench_batch);
  training.values["batch"] = batch;
  const std::int64_t steps = flags.get<std::int64_t>("steps").value_or(kDefaultSteps);
  const double seconds = time_steps(
      job, *built_in, RunSettings::resolve(training, built_in->recipe, job.size(), ""), steps);

  const double samples_per_second = static_cast<double>(batch * job.size()) / seconds;
  const std::int64_t memory = largest_peak_memory_mib(job.world());
  const nlohmann::ordered_json result{
      {"model", built_in->name},  {"ranks", job.size()}, {"device", job.device().description()},
      {"batch", batch},           {"steps", steps},      {"samples_per_second", samples_per_second},
      {"peak_memory_mib", memory}};
  print_result(job.world(),
               flags.on("json")
                   ? result.dump()
                   : fmt::format("{} on {}: {:.0f} samples/s, {:.2f} ms a step, {} MiB a rank",
                                 built_in->name, counted(job.size(), "rank"), samples_per_second,
                                 seconds * 1e3, memory));
  job.close();
}

}  // namespace

Command bench_train_command() {
  return {
      .name = "bench train",
      .summary = "Time whole training steps on random data.",
      .usage = "--model NAME [FLAGS]",
      .groups = {{"Benchmark",
                  {model_flag("The model"),
                   integer_flag("steps", 1, "Steps to time, after 3 that warm up. Default: 30."),
                   integer_flag("batch", 1, "Samples for each rank. Default: the model's.", 1e6),
                   integer_flag("accumulate", 1, "Take a rank's batch in N passes."),
                   switch_flag("json", "Print the result as JSON.")}},
                 job_flags()},
      .examples = R"(
  Samples a second over all ranks, from the median step:
    mpirun -np 2 halay bench train --model mnist-cnn --json
)",
      .run = run_bench_train};
}

}  // namespace halay::cli

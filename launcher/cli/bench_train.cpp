#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/base/median.h"
#include "core/base/text.h"
#include "core/device/gpu.h"
#include "core/train/stepper.h"
#include "halay/halay.h"
#include "halay/models/model_file.h"
#include "launcher/cli/command.h"
#include "launcher/settings/job_flags.h"
#include "launcher/settings/model_flags.h"
#include "launcher/settings/run_settings.h"

namespace halay::cli {
namespace {

constexpr std::int64_t kWarmupSteps = 3;
constexpr std::int64_t kDefaultSteps = 30;

class RandomSamples final : public Dataset {
 public:
  RandomSamples(const models::Definition& model, std::int64_t size) : model_(model), size_(size) {}

  std::int64_t size() const override { return size_; }
  Shape sample_shape() const override { return model_.workload.sample; }
  std::int64_t classes() const override { return model_.workload.classes; }

  double read(std::int64_t index, std::span<float> sample) const override {
    const Random random = Random(0, RandomPurpose::kSyntheticData).fork(index);
    const bool words = model_.input == InputKind::kWords;
    for (std::size_t i = 0; i < sample.size(); ++i)
      sample[i] = words ? static_cast<float>(random.below(i, classes())) : random.uniform(i);
    return static_cast<double>(random.below(sample.size(), std::max<std::int64_t>(classes(), 2)));
  }

 private:
  const models::Definition& model_;
  std::int64_t size_;
};

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const std::string& part : split_list(text, 'x')) {
    std::int64_t& extent = shape.emplace_back();
    if (std::from_chars(part.data(), part.data() + part.size(), extent).ptr ==
            part.data() + part.size() &&
        extent >= 1 && extent <= 1 << 16 && shape.size() <= 3)
      continue;
    throw InputError(fmt::format("--sample takes a shape such as 32x32x3, not '{}'", text));
  }
  return shape;
}

models::Definition model_to_time(const Flags& flags) {
  models::Definition model = models::with_values(find_model(flags.required_text("model")),
                                                 flags.get<std::string>("set").value_or(""));
  models::Workload& workload = model.workload;
  if (const auto text = flags.get<std::string>("sample")) workload.sample = parse_shape(*text);
  if (workload.sample.empty())
    throw InputError("a model file needs --sample, the shape of one input");
  flags.read("classes", workload.classes);
  flags.read("batch", workload.batch);
  if (model.regression) workload.classes = 0;
  model.build(workload.sample, workload.classes);
  return model;
}

std::int64_t largest_peak_memory_mib(Communicator& world) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::array<std::int64_t, 1> mib{usage.ru_maxrss / 1024};
  world.allreduce(view_of(mib), ReduceOp::kMax);
  return mib[0];
}

struct Timing {
  double median_seconds = 0;
  double mean_seconds = 0;
  std::int64_t gpu_bytes = 0;
};

/// Of `steps` steps on one batch that stays on the device.
Timing time_steps(const Context& job, const models::Definition& definition,
                  const RunSettings& settings, const Flags& flags, std::int64_t steps) {
  Model model(definition.build(definition.workload.sample, definition.workload.classes),
              job.device(), settings.model_options(job.size()));
  DistributedOptions options = settings.distributed_options();
  options.compression = compression_in(flags);
  DistributedOptimizer optimizer(settings.optimizer(), model, job.world(), options);
  broadcast_parameters(model, job.world());
  const SamplerOptions sampling = settings.sampler_options();
  Loader loader(std::make_shared<RandomSamples>(definition, sampling.global_batch), sampling,
                job.world(), job.device());

  std::vector<double> seconds;
  Stepper stepper(model, optimizer, [&](std::int64_t step, const Score& /*score*/, Seconds time) {
    if (step > kWarmupSteps) seconds.push_back(time.count());
  });
  const std::unique_ptr<Timeline> timeline = open_timeline(flags, job.world());
  const RateSchedule schedule = settings.schedule(kWarmupSteps + steps);
  for (Batch batch = *loader.epoch(1); std::ssize(seconds) < steps; ++batch.step) {
    optimizer.set_learning_rate(schedule.at(batch.step));
    stepper.step(batch);
  }
  job.device().drain(Queue::kCompute);
  if (timeline) timeline->flush();
  const auto* gpu = dynamic_cast<const Gpu*>(&job.device());
  return {median(seconds), std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(steps),
          gpu != nullptr ? gpu->used_bytes() : 0};
}

void run_bench_train(const std::shared_ptr<Session>& session, const Flags& flags) {
  models::Definition model;
  run_together(session->world(), [&] { model = model_to_time(flags); });
  Context job(session, job_options(flags));

  Flags training = flags;
  const std::int64_t batch = model.workload.batch;
  training.values["batch"] = batch;
  const std::int64_t steps = flags.get<std::int64_t>("steps").value_or(kDefaultSteps);
  const Timing timing =
      time_steps(job, model, RunSettings::resolve(training, model, job.size()), flags, steps);
  const double seconds = timing.median_seconds;

  const double samples_per_second = static_cast<double>(batch * job.size()) / seconds;
  const std::int64_t memory = largest_peak_memory_mib(job.world());
  nlohmann::ordered_json result{
      {"model", model.name},      {"ranks", job.size()}, {"device", job.device().description()},
      {"batch", batch},           {"steps", steps},      {"samples_per_second", samples_per_second},
      {"peak_memory_mib", memory}};
  result["mean_samples_per_second"] = static_cast<double>(batch * job.size()) / timing.mean_seconds;
  if (timing.gpu_bytes > 0) result["gpu_memory_mib"] = divide_up(timing.gpu_bytes, 1 << 20);
  print_result(
      job.world(),
      flags.on("json")
          ? result.dump()
          : fmt::format("{} on {}: {:.0f} samples/s, {:.2f} ms a step, {} MiB a rank", model.name,
                        counted(job.size(), "rank"), samples_per_second, seconds * 1e3, memory));
  job.close();
}

}  // namespace

Command bench_train_command() {
  return {
      .name = "bench train",
      .summary = "Time whole training steps on random data.",
      .usage = "--model MODEL [FLAGS]",
      .groups = {{"Benchmark",
                  {model_flag("The model"), set_flag(),
                   integer_flag("steps", 1, "Steps to time, after 3 that warm up. Default: 30."),
                   integer_flag("batch", 1, "Samples for each rank. Default: the model's.", 1e6),
                   integer_flag("accumulate", 1, "Take a rank's batch in N passes."),
                   text_flag("sample", "SHAPE",
                             "One input, such as 32x32x3. Default: the model's."),
                   integer_flag("classes", 2, "Default: the model's, or 10.", 1 << 20),
                   sync_batch_norm_flag(), no_sync_batch_norm_flag(), compression_flag(),
                   timeline_flag(), switch_flag("json", "Print the result as JSON.")}},
                 job_flags()},
      .examples = R"(
  Samples a second over all ranks, from the median step:
    mpirun -np 2 halay bench train --model mnist-cnn --json
)",
      .run = run_bench_train};
}

}  // namespace halay::cli

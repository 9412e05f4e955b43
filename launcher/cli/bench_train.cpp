#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include <algorithm>
#include <numeric>

#include "core/base/log.h"
#include "core/base/median.h"
#include "core/base/text.h"
#include "core/device/gpu.h"
#include "halay/context.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/device_choice.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/random_workload.h"
#include "launcher/runtime/sharding_choice.h"
#include "launcher/runtime/timeline_callback.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/run_settings.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

constexpr std::int64_t kWarmupSteps = 3;
constexpr std::int64_t kDefaultSteps = 30;

/// Gives every step the same batch, which stays on the device, so that no step waits for data.
class RepeatedBatch final : public BatchSource {
 public:
  RepeatedBatch(Batch batch, std::int64_t steps) : batch_(std::move(batch)), steps_(steps) {}

  std::int64_t steps_per_epoch() const override { return steps_; }
  void seek(Range steps) override { batch_.step = steps.begin - 1; }
  const Batch* next() override { return ++batch_.step <= steps_ ? &batch_ : nullptr; }
  std::string description() const override {
    return counted(batch_.global_samples, "random sample");
  }

 private:
  Batch batch_;
  std::int64_t steps_;
};

struct StepTimes final : Callback {
  std::vector<double> seconds;

  void on_step(const StepReport& report, TrainerRequests& /*requests*/) override {
    if (report.step > kWarmupSteps) seconds.push_back(report.seconds);
  }
};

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

Timing time_steps(const Context& job, const models::Definition& definition,
                  const RunSettings& settings, const Flags& flags, std::int64_t steps) {
  const models::Workload& workload = definition.workload;
  Graph graph = definition.build(workload.sample, workload.classes);
  const Optimizer local = settings.optimizer();
  const SamplerOptions sampling = settings.sampler_options();
  const ShardingChoice sharding =
      choose_sharding({.graph = graph,
                       .optimizer = local,
                       .model = settings.model_options(job.size()),
                       .distributed = settings.distributed_options(),
                       .global_batch = sampling.global_batch,
                       .evaluates = false},
                      settings.get<std::string>("shard"), job.world(), job.device());
  if (!sharding.summary.empty()) log::info(sharding.summary);
  Model model(std::move(graph), job.device(), sharding.model);
  if (model.options().bf16) log_bfloat16(job.device());
  DistributedOptimizer optimizer(local, model, job.world(), sharding.distributed);
  Loader loader(random_samples(model.graph(), workload.classes, sampling.global_batch), sampling,
                job.world(), job.device());

  // A GPU reports its last steps all at once, so those are not timed.
  TrainOptions options = settings.train_options(kWarmupSteps + steps + optimizer.lag());
  options.quiet = true;
  RepeatedBatch batches(*loader.epoch(1), options.steps);
  StepTimes times;
  TimelineCallback timeline(flags, job.world());
  Trainer trainer(job.world());
  trainer.add(times);
  trainer.add(timeline);
  trainer.fit(model, optimizer, batches, {}, options);

  std::vector<double>& seconds = times.seconds;
  seconds.resize(steps);
  const auto* gpu = dynamic_cast<const Gpu*>(&job.device());
  return {median(seconds), std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(steps),
          gpu != nullptr ? gpu->used_bytes() : 0};
}

void run_bench_train(const std::shared_ptr<Session>& session, const Flags& flags) {
  models::Definition model;
  run_together(session->world(), [&] { model = model_with_workload(flags); });
  Context job(session, job_options(flags));

  Flags training = flags;
  const std::int64_t batch = model.workload.batch;
  training.values["batch"] = batch;
  const std::int64_t steps = flags.get<std::int64_t>("steps").value_or(kDefaultSteps);
  RunSettings settings;
  run_together(job.world(), [&] {
    settings = RunSettings::resolve(training, model, job.size());
    settings.require_slice_for_each(job.size());
  });
  const Timing timing = time_steps(job, model, settings, flags, steps);
  const double seconds = timing.median_seconds;

  const double samples_per_second = static_cast<double>(batch * job.size()) / seconds;
  const std::int64_t memory = largest_peak_memory_mib(job.world());
  nlohmann::ordered_json result{
      {"model", model.name},      {"ranks", job.size()}, {"device", job.device().description()},
      {"batch", batch},           {"steps", steps},      {"samples_per_second", samples_per_second},
      {"peak_memory_mib", memory}};
  result["mean_samples_per_second"] = static_cast<double>(batch * job.size()) / timing.mean_seconds;
  std::string speed =
      fmt::format("{:.{}f} samples/s", samples_per_second, samples_per_second < 100 ? 2 : 0);
  if (model.input == InputKind::kTokens) {
    const double tokens = samples_per_second * static_cast<double>(model.workload.sample[0]);
    result["tokens_per_second"] = tokens;
    speed += fmt::format(", {:.0f} tokens/s", tokens);
  }
  if (timing.gpu_bytes > 0) result["gpu_memory_mib"] = divide_up(timing.gpu_bytes, 1 << 20);
  print_result(job.world(),
               flags.on("json")
                   ? result.dump()
                   : fmt::format("{} on {}: {}, {:.2f} ms a step, {} MiB a rank", model.name,
                                 counted(job.size(), "rank"), speed, seconds * 1e3, memory));
  job.close();
}

}  // namespace

Command bench_train_command() {
  return {
      .name = "bench train",
      .summary = "Time whole training steps on random data.",
      .usage = "--model MODEL [FLAGS]",
      .groups =
          {{"Benchmark",
            {text_flag("model", "MODEL", "The model: " + model_choices() + "."), flag_of("set"),
             integer_flag("steps", 1, "Steps to time, after 3 that warm up. Default: 30."),
             integer_flag("batch", 1, "Samples for each rank. Default: the model's.", 1e6),
             integer_flag("accumulate", 1, "Take a rank's batch in N passes."), flag_of("slices"),
             flag_of("shard"), flag_of("recompute"),
             text_flag("sample", "SHAPE", "One input, such as 32x32x3. Default: the model's."),
             integer_flag("window", 1, "The tokens in a sample. Default: the model's.", 1 << 20),
             flag_of("no-dropout"),
             integer_flag("classes", 2, "Default: the model's, or 10.", 1 << 20),
             flag_of("sync-batch-norm"), flag_of("no-sync-batch-norm"), flag_of("compression"),
             flag_of("timeline"), switch_flag("json", "Print the result as JSON.")}},
           flag_group(kJobGroup)},
      .examples = R"(
  Samples a second over all ranks, from the median step:
    mpirun -np 2 halay bench train --model mnist-cnn --json
)",
      .run = run_bench_train};
}

}  // namespace halay::cli

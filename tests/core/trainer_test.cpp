#include "halay/train/trainer.h"

#include <csignal>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/text.h"
#include "core/io/json.h"
#include "core/io/safetensors.h"
#include "core/train/time_left.h"
#include "core/train/time_log.h"
#include "halay/data/loader.h"
#include "halay/models/catalog.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

constexpr int kRanks = 3;
using Status = TrainResult::Status;

/// A model on 23 samples, which make an epoch of 4 steps.
struct Parts {
  explicit Parts(Communicator& group, std::int64_t global_batch = 7, const SyncOptions& sync = {})
      : model(models::mlp({5}, 3), *device, {.seed = static_cast<std::uint64_t>(group.rank())}),
        optimizer(Adam{.lr = 0.01}, model, group, {.sync = sync}),
        loader(data.train, {.global_batch = global_batch}, group, *device) {}

  TrainResult fit(Trainer& trainer, const TrainOptions& options) {
    return trainer.fit(model, optimizer, loader, data, options);
  }

  std::unique_ptr<Device> device = make_cpu_device(1);
  DataSplits data{.train = std::make_shared<NumberedSamples>(23, Shape{5}, 3),
                  .validation = std::make_shared<NumberedSamples>(9, Shape{5}, 3)};
  Model model;
  DistributedOptimizer optimizer;
  Loader loader;
};

/// Lists its calls, counts the steps across resumes, and makes requests at given steps.
struct Recorder final : Callback {
  std::int64_t stop_at = 0;
  std::int64_t save_at = 0;
  std::int64_t steps_seen = 0;
  std::string calls;

  void on_setup() override { calls += "setup"; }
  void on_start(const StartReport& report, TrainerRequests& /*requests*/) override {
    calls += fmt::format(" start@{}", report.step);
    if (report.step > 0) steps_seen = std::stoll(report.checkpoint.at("seen"));
  }
  void on_step(const StepReport& report, TrainerRequests& requests) override {
    ++steps_seen;
    calls += fmt::format(" {}", report.step);
    requests.stop = requests.stop || report.step == stop_at;
    requests.save = requests.save || report.step == save_at;
  }
  void on_evaluation(const EvalReport& report, TrainerRequests& /*requests*/) override {
    calls += fmt::format(" {}:{}", report.split, report.score.samples);
  }
  void on_epoch_end(const EpochReport& report) override {
    calls += report.is_last ? " last" : " epoch";
  }
  void on_save(Metadata& notes) override {
    calls += " save";
    notes["seen"] = std::to_string(steps_seen);
  }
  bool pauses_after(std::int64_t step) const override { return step == 1; }
  void on_pause(std::int64_t /*step*/) override { calls += " pause"; }
};

TEST_CASE("a callback on one rank hears every event in order, and its requests hold for all") {
  const ScratchFolder folder;
  Recorder recorder;
  recorder.save_at = 3;
  recorder.stop_at = 6;
  const auto results = gather_ranks(kRanks, [&](Communicator& group) {
    Parts parts(group);
    Trainer trainer(group, folder.path());
    if (group.rank() == 2) trainer.add(recorder);
    return parts.fit(trainer, {.epochs = 5, .quiet = true});
  });
  CHECK(recorder.calls ==
        "setup start@0 1 pause 2 3 save pause 4 save validation:9 epoch save pause "
        "5 6 save validation:9 last save pause");
  for (const TrainResult& result : results) {
    CHECK(result.status == Status::kStoppedEarly);
    CHECK(result.steps == 6);
    CHECK(result.evaluation.value().step == 6);
  }
  for (const char* name : {"step-3.safetensors", "step-4.safetensors", "step-6.safetensors"})
    CHECK(std::filesystem::exists(folder.path() / "checkpoints" / name));
}

TEST_CASE(
    "a Trainer that stops and resumes gives the bits of a plain loop, and a callback's state") {
  const RateSchedule cosine{.decay = RateSchedule::Decay::kCosine};
  const NamedTensors expected = gather_ranks(kRanks, [&](Communicator& group) {
    Parts parts(group);
    broadcast_parameters(parts.model, group);
    for (const Batch& batch : parts.loader.steps({1, 13})) {
      parts.optimizer.set_learning_rate(RateSchedule{0.01, 0, cosine.decay, 12}.at(batch.step));
      parts.model.forward_backward(batch);
      parts.optimizer.step();
    }
    return parts.model.state();
  })[0];

  const ScratchFolder folder;
  const auto launch = [&](Recorder& recorder) {
    return gather_ranks(kRanks, [&](Communicator& group) {
      Parts parts(group);
      Trainer trainer(group, folder.path());
      if (group.rank() == 0) trainer.add(recorder);
      parts.fit(trainer, {.epochs = 3, .schedule = cosine, .quiet = true});
      return parts.model.state();
    })[kRanks - 1];
  };
  Recorder first;
  first.stop_at = 5;
  const bool is_done_early = launch(first) == expected;
  CHECK_FALSE(is_done_early);
  Recorder second;
  const bool is_same = launch(second) == expected;
  CHECK(is_same);
  CHECK(second.calls.starts_with("setup start@5 6"));
  CHECK(second.steps_seen == 12);
}

TEST_CASE("the schedule scales the optimizer's rate, which a callback can lower and which stays") {
  struct Halver final : Callback {
    explicit Halver(DistributedOptimizer& lowered) : optimizer(lowered) {}
    void on_step(const StepReport& report, TrainerRequests& /*requests*/) override {
      rates.push_back(report.learning_rate);
      if (report.step == 2) optimizer.set_learning_rate(optimizer.learning_rate() / 2);
    }
    DistributedOptimizer& optimizer;
    std::vector<double> rates;
  };
  const std::vector<double> rates = gather_ranks(kRanks, [&](Communicator& group) {
    Parts parts(group);
    Halver halver(parts.optimizer);
    for (const std::int64_t steps : {3, 5}) {
      Trainer trainer(group);
      trainer.add(halver);
      parts.fit(trainer, {.steps = steps, .schedule = {.warmup_steps = 4}, .quiet = true});
    }
    return halver.rates;
  })[0];
  CHECK(rates == std::vector{0.01 / 4, 0.01 / 2, 0.005 * 0.75, 0.005, 0.005});
}

TEST_CASE("with local steps, all ranks end with the saved weights, even if a callback uses them") {
  struct UsesCommonWeights final : Callback {
    explicit UsesCommonWeights(DistributedOptimizer& used) : optimizer(used) {}
    void on_evaluation(const EvalReport& /*report*/, TrainerRequests& /*requests*/) override {
      optimizer.with_common_weights([] {});
    }
    DistributedOptimizer& optimizer;
  };
  const auto train = [](const Path& out, bool has_callback) {
    return gather_ranks(kRanks, [&](Communicator& group) {
      Parts parts(group, 7, {.every = 3, .method = SyncOptions::Method::kElastic, .rate = 0.5});
      UsesCommonWeights callback(parts.optimizer);
      Trainer trainer(group, out);
      if (has_callback) trainer.add(callback);
      parts.fit(trainer, {.epochs = 2, .quiet = true});
      return parts.model.state();
    });
  };
  const ScratchFolder folder;
  train(folder.path(), false);
  const std::vector saved(kRanks, read_safetensors(folder.path() / "model.safetensors").tensors);
  const bool are_saved = train({}, true) == saved;
  CHECK(are_saved);
}

TEST_CASE("a long epoch's times are recorded once any rank has stepped for 2 s, and then for 4 s") {
  const ScratchFolder folder;
  FolderLock lock(folder.path());
  RunRecords records(folder.path(), {}, 0, lock);
  run_ranks(kRanks, [&](Communicator& group) {
    const Parts parts(group);
    TimeLog times(parts.loader, parts.optimizer, group, group.rank() == 0 ? &records : nullptr);
    TrainerRequests requests;
    for (std::int64_t step = 1; step <= 6; ++step) {
      times.on_step({.step = step, .seconds = group.rank() == 1 ? 1.5 : 0.25}, requests);
      times.on_pause(step);
    }
  });
  std::vector<nlohmann::json> found;
  for (const std::string& line :
       split_list(read_file(folder.path() / "history.jsonl", 1000), '\n')) {
    const nlohmann::json record = parse_json(line);
    found.push_back({record["step"], record["compute"]});
  }
  CHECK(nlohmann::json(found).dump() == "[[2,[0.5,3.0,0.5]],[5,[0.75,4.5,0.75]]]");
}

TEST_CASE("the time left counts each evaluation that is still to come, and the test") {
  const auto left_after = [](std::int64_t step, std::int64_t every) {
    TimeLeft left({.every = every, .samples = 30, .test_samples = 3000}, nullptr);
    TrainerRequests requests;
    left.on_start({.last_step = 25, .steps_per_epoch = 10}, requests);
    left.on_step({.step = step, .score = {.samples = 10}, .seconds = 1}, requests);
    return left.estimate().count();
  };
  // A step takes 1 s, an evaluation is taken to need 1 s too, and the test 100 s.
  for (const std::int64_t every : {0, 4, 5, 7, 1000}) {
    for (std::int64_t step = 1; step <= 25; ++step) {
      double expected = 100;
      for (std::int64_t next = step; next <= 25; ++next) {
        const bool evaluates = next % 10 == 0 || next == 25 || (every > 0 && next % every == 0);
        expected += (next > step ? 1 : 0) + (evaluates ? 1 : 0);
      }
      CHECK(left_after(step, every) == Approx(expected));
    }
  }
}

TEST_CASE("the stop signals have their earlier effect once a run has finished") {
  const ScratchFolder folder;
  const auto before = std::signal(SIGTERM, SIG_IGN);
  run_ranks(1, [&](Communicator& group) {
    Trainer trainer(group, folder.path());
    Parts(group).fit(trainer, {.steps = 1, .quiet = true});
  });
  const bool is_restored = std::signal(SIGTERM, before) == SIG_IGN;
  CHECK(is_restored);
}

TEST_CASE("a resume on other batches is refused on every rank") {
  const ScratchFolder folder;
  const auto launch = [&](std::int64_t global_batch, std::int64_t steps) {
    return try_ranks(kRanks, [&](Communicator& group) {
      Trainer trainer(group, folder.path());
      Parts(group, global_batch).fit(trainer, {.steps = steps, .quiet = true});
    });
  };
  CHECK(launch(7, 2) == std::vector<std::string>(kRanks));
  for (const std::string& error : launch(6, 4))
    CHECK_THAT(error, mentions("4 steps an epoch of 7 samples") &&
                          mentions("4 steps an epoch of 6 samples"));
}

TEST_CASE("options that would hang or do nothing are refused before anything is written") {
  const ScratchFolder folder;
  const auto refusal = [&](const std::function<TrainOptions(int)>& options_of) {
    return try_ranks(kRanks, [&](Communicator& group) {
      Trainer trainer(group, folder.path() / "run");
      Parts(group).fit(trainer, options_of(group.rank()));
    })[0];
  };
  CHECK_THAT(refusal([](int rank) { return TrainOptions{.steps = 2 + rank / 2}; }),
             mentions("TrainOptions"));
  CHECK_THAT(refusal([](int) { return TrainOptions{}; }), mentions("needs epochs or steps"));
  CHECK_THAT(
      refusal([](int) { return TrainOptions{.steps = 1, .evaluate = false, .early_stop = 1}; }),
      mentions("early_stop needs a validation split"));
  CHECK_THAT(refusal([](int) { return TrainOptions{.steps = 1, .settings = "lr=1"}; }),
             mentions("JSON object"));
  CHECK_THAT(refusal([](int) { return TrainOptions{.steps = 1, .schedule = {.minimum = -1}}; }),
             mentions("minimum must be at least 0"));
  CHECK_FALSE(std::filesystem::exists(folder.path() / "run"));
}

}  // namespace

}  // namespace halay::test

#include <nlohmann/json.hpp>

#include "core/base/median.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/print.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

/// Times halay's allreduce and MPI's in turn, on one buffer.
class AllreduceBenchmark {
 public:
  AllreduceBenchmark(const Session& session, std::span<float> values, Compression compression)
      : session_(session), world_(session.world()), values_(values), compression_(compression) {}

  /// Returns the median time of each allreduce, in microseconds. A call takes as long as its
  /// slowest rank.
  std::array<double, 2> run(std::int64_t calls) {
    std::array<std::vector<double>, 2> times;
    for (std::int64_t call = -1; call < calls; ++call) {
      const double ours = time_call([&] {
        world_.run({.kind = Collective::Kind::kAllreduce,
                    .buffer = view_of(values_),
                    .compression = compression_});
      });
      const double theirs = time_call([&] { session_.mpi_allreduce(values_); });
      if (call < 0) continue;
      times[0].push_back(ours);
      times[1].push_back(theirs);
    }
    for (std::vector<double>& side : times) world_.allreduce(view_of(side), ReduceOp::kMax);
    return {median(times[0]), median(times[1])};
  }

 private:
  /// The values are small whole numbers that differ between calls. Their period divides no
  /// segment's size, so a misplaced segment gives a wrong sum.
  float pattern(std::size_t index) const {
    return static_cast<float>(static_cast<std::uint32_t>(index + calls_) % 13);
  }

  template <class Call>
  double time_call(const Call& call) {
    ++calls_;
    const auto own = static_cast<float>(world_.rank() % 4);
    for (std::size_t index = 0; index < values_.size(); ++index)
      values_[index] = pattern(index) + own;
    world_.barrier();
    const Stopwatch clock;
    call();
    const double microseconds = clock.elapsed().count() * 1e6;
    check();
    return microseconds;
  }

  void check() const {
    const auto ranks = static_cast<float>(world_.size());
    float offset = 0;
    for (int rank = 0; rank < world_.size(); ++rank) offset += static_cast<float>(rank % 4);
    const float allowed = compression_ == Compression::kNone ? 0 : ranks * ranks / 8;
    int wrong = 0;
    for (std::size_t index = 0; index < values_.size(); ++index) {
      wrong |= std::abs(values_[index] - (ranks * pattern(index) + offset)) <= allowed ? 0 : 1;
    }
    if (wrong != 0)
      throw Error(fmt::format("an allreduce of {} bytes gave a wrong sum", values_.size_bytes()));
  }

  const Session& session_;
  Communicator& world_;
  std::span<float> values_;
  Compression compression_;
  std::size_t calls_ = 0;
};

void report(const Communicator& world, bool json, std::int64_t bytes, std::string_view buffers,
            const std::array<double, 2>& microseconds) {
  const auto [ours, theirs] = microseconds;
  // The bus bandwidth counts what each rank's link must carry in a ring.
  const double gigabits =
      8e-3 * static_cast<double>(bytes) * 2 * (world.size() - 1) / world.size() / ours;
  const nlohmann::ordered_json record{{"bytes", bytes},
                                      {"buffers", buffers},
                                      {"microseconds", ours},
                                      {"mpi_microseconds", theirs},
                                      {"bus_gigabits_per_second", gigabits}};
  print_result(world, json ? record.dump()
                           : fmt::format("{:>10} {:>13} {:>12.2f} {:>12.2f} {:>6.2f} {:>10.3f}",
                                         bytes, buffers, ours, theirs, theirs / ours, gigabits));
}

void run_bench_allreduce(const std::shared_ptr<Session>& session, const Flags& flags) {
  Communicator& world = session->world();
  const std::int64_t least = flags.get<std::int64_t>("min-bytes").value_or(4);
  const std::int64_t most =
      flags.get<std::int64_t>("max-bytes").value_or(std::max<std::int64_t>(least, 256 << 20));
  if (least > most) throw_on_every_rank(InputError("--min-bytes is above --max-bytes"));
  const JobOptions options = job_options(flags);
  world.set_timeout(options.timeout);
  world.set_algorithm(options.algorithm);

  const bool json = flags.on("json");
  if (!json)
    print_result(world, fmt::format("{:>10} {:>13} {:>12} {:>12} {:>6} {:>10}", "bytes", "buffers",
                                    "halay, us", "MPI, us", "ratio", "bus Gbit/s"));
  for (std::int64_t elements = least / 4; 4 * elements <= most; elements *= 4) {
    const std::int64_t calls = flags.get<std::int64_t>("calls").value_or(
        std::clamp<std::int64_t>((32 << 20) / elements, 5, 1000));
    const auto benchmark = [&](std::span<float> values, std::string_view buffers) {
      report(world, json, 4 * elements, buffers,
             AllreduceBenchmark(*session, values,
                                flags.enumerator("compression", Compression::kBfloat16))
                 .run(calls));
    };
    benchmark(world.allocate(elements, DataType::kFloat32).view().as<float>(), "communicator");
    std::vector<float> ordinary(elements);
    benchmark(ordinary, "ordinary");
  }
}

}  // namespace

Command bench_allreduce_command() {
  return {.name = "bench allreduce",
          .summary = "Time allreduce in turn with MPI_Allreduce, on host memory.",
          .usage = "[FLAGS]",
          .groups =
              {{"Benchmark",
                {integer_flag("min-bytes", 4,
                              "The first size; each next is four times as large. Default: 4.", 4e9),
                 integer_flag("max-bytes", 4, "The largest size. Default: 256 MiB.", 4e9),
                 integer_flag("calls", 1, "For each size. Default: 5 to 1000, by size.", 1e7),
                 flag_of("algorithm"), flag_of("compression"), flag_of("timeout"),
                 switch_flag("json", "Print one JSON object for each size and kind of buffer.")}}},
          .examples = R"(
    mpirun -np 2 halay bench allreduce --json
    mpirun -H a,b,c halay bench allreduce --min-bytes 16777216 --max-bytes 16777216
)",
          .run = run_bench_allreduce};
}

}  // namespace halay::cli

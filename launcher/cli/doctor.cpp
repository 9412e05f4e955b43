#include <nlohmann/json.hpp>

#include <filesystem>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/cores.h"
#include "core/base/environment.h"
#include "core/base/median.h"
#include "core/base/module.h"
#include "core/base/text.h"
#include "core/device/gpu.h"
#include "halay/comm/agreement.h"
#include "halay/context.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/print.h"
#include "launcher/settings/settings.h"
#include "launcher/supervisor/launch.h"

namespace halay::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string why_no_gpu(const Context& job) {
  try {
    if (job.device().memory() == Memory::kHost) open_gpu(job.local_rank(), {});
    return "";
  } catch (const Unavailable& reason) {
    return reason.what();
  }
}

class Doctor {
 public:
  Doctor(const std::shared_ptr<Session>& session, const Flags& flags)
      : session_(*session),
        as_json_(flags.on("json")),
        job_(session, job_options(flags)),
        world_(job_.world()) {}

  void examine() {
    libraries();
    ranks();
    collective();
    if (advice_.empty()) say("nothing to mend");
    for (const std::string& line : advice_) say("to mend: " + line);
    findings_["advice"] = advice_;
    if (as_json_) print_result(world_, text_of(findings_));
    job_.close();
  }

 private:
  void say(const std::string& line) const {
    if (!as_json_) print_result(world_, printable(line));
  }

  /// Keeps each distinct text that the ranks report.
  void advise(const std::string& own) {
    for (const std::string& text : allgather_text(world_, own)) {
      if (!text.empty() && std::find(advice_.begin(), advice_.end(), text) == advice_.end())
        advice_.push_back(text);
    }
  }

  void libraries() {
    const std::string mpi = Session::mpi_library();
    say(fmt::format("halay {} on {}, {}", HALAY_VERSION, mpi, cpu_libraries()));
    findings_ = {{"version", HALAY_VERSION}, {"mpi", mpi}, {"cpu_libraries", cpu_libraries()}};
    advise(broadcast_text(world_, mpi) == mpi
               ? ""
               : fmt::format("{} has {}; install the same MPI on all hosts", host_name(), mpi));
    std::string mistake;
    if (world_.size() == 1) {
      const std::string launcher = supervisor::mpirun_version();
      say("mpirun: " + (launcher.empty() ? "none" : launcher));
      if (!launcher.ends_with(mpi.substr(mpi.rfind('v') + 1)))
        mistake = fmt::format(
            "put the mpirun of {} first on the PATH, or each rank would start alone", mpi);
    }
    advise(mistake);
  }

  void ranks() {
    const Json own{{"rank", world_.rank()},
                   {"host", host_name()},
                   {"device", job_.device().description()},
                   {"threads", job_.threads()},
                   {"cores", job_.cores()},
                   {"transport", session_.transport()}};
    for (const std::string& text : allgather_text(world_, text_of(own))) {
      const Json& rank = findings_["ranks"].emplace_back(Json::parse(text));
      say(fmt::format("rank {} on {}: {}, {} on cores {}, transport {}", rank["rank"].get<int>(),
                      rank["host"].get<std::string>(), rank["device"].get<std::string>(),
                      counted(rank["threads"], "thread"), cores_text(rank["cores"].get<Cores>()),
                      rank["transport"].get<std::string>()));
    }
    if (const std::string reason = why_no_gpu(job_); !reason.empty()) say("no GPU: " + reason);
    advise(job_.core_advice());
    advise(session_.network_advice());
    const std::size_t cores = permitted_cores().size();
    advise(static_cast<std::size_t>(job_.local_size()) <= cores
               ? ""
               : fmt::format("{} has {} ranks for {} cores; start fewer there", host_name(),
                             job_.local_size(), cores));
    std::error_code ignored;
    const std::uintmax_t shared_mib = std::filesystem::space("/dev/shm", ignored).available >> 20U;
    advise(
        shared_mib >= std::uintmax_t{256} * job_.local_size() || job_.local_size() == 1
            ? ""
            : fmt::format("/dev/shm on {} has only {} MiB free; enlarge it (in Docker: --shm-size)",
                          host_name(), shared_mib));
  }

  void collective() {
    constexpr std::int64_t kElements = 1 << 20;
    Device& device = job_.device();
    const Buffer buffer = device.allocate(kElements, DataType::kFloat32);
    std::vector<float> values(kElements);
    std::vector<double> seconds;
    for (int call = 0; call < 5; ++call) {
      for (std::int64_t i = 0; i < kElements; ++i)
        values[i] = static_cast<float>(i % 13 + (i % world_.size() == world_.rank() ? 1 : 0));
      device.copy_now(view_of(values), buffer.view());
      world_.barrier();
      const Stopwatch clock;
      world_.allreduce(buffer.view());
      device.drain(Queue::kCompute);
      seconds.push_back(clock.elapsed().count());
      device.copy_now(buffer.view(), view_of(values));
      run_together(world_, [&] {
        for (std::int64_t i = 0; i < kElements; ++i) {
          if (values[i] != static_cast<float>(i % 13 * world_.size() + 1))
            throw Error("an allreduce gave a wrong sum; suspect this host's memory or network");
        }
      });
    }
    if (world_.size() == 1)
      return say("allreduce: correct on 1 rank; run this under your launcher to check the others");
    const double gigabits =
        32e-9 * kElements * 2 * (world_.size() - 1) / world_.size() / median(seconds);
    findings_["allreduce_gigabits_per_second"] = gigabits;
    say(fmt::format("allreduce: correct on {} ranks, {:.2f} Gbit/s through each at 4 MiB",
                    world_.size(), gigabits));
    advise(world_.rank() > 0 || gigabits > 2 || job_.local_size() == job_.size()
               ? ""
               : "the network is slow; name its fastest interface in --mca btl_tcp_if_include, or "
                 "train with --compression fp16");
  }

  const Session& session_;
  bool as_json_;
  Context job_;
  Communicator& world_;
  std::vector<std::string> advice_;
  Json findings_;
};

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check the libraries, the ranks, their cores and GPUs, and a collective.",
          .usage = "[FLAGS]",
          .groups = {{"Output", {switch_flag("json", "Print the findings as JSON.")}},
                     flag_group(kJobGroup)},
          .examples = R"(
  Under the launcher and the flags that you train with:
    mpirun -np 4 halay doctor --device cuda
)",
          .run = [](const std::shared_ptr<Session>& session, const Flags& flags) {
            Doctor(session, flags).examine();
          }};
}

}  // namespace halay::cli

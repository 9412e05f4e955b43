#include "launcher/cli/job_flags.h"

#include <iostream>

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay::cli {

FlagGroup job_flags() {
  Flag timeout = number_flag("timeout", "Fail if a peer is silent this long. Default: 300.", 1e-3);
  timeout.placeholder = "SECONDS";
  return {
      "Device and communication",
      {choice_flag("device", {"auto", "cpu", "cuda"},
                   "Default: auto, which takes a GPU if there is one."),
       choice_flag("precision", {"fp32", "tf32"},
                   "tf32 lets a GPU round the factors of products to 10 bits. Default: fp32."),
       switch_flag("no-deterministic", "Allow cuDNN algorithms whose results vary between runs."),
       integer_flag("threads", 1,
                    "CPU threads for each rank. Default: OMP_NUM_THREADS, or the rank's "
                    "share of the cores that it is bound to.",
                    4096),
       choice_flag("algorithm", {"auto", "ring"}, "For allreduce; auto takes the ring."), timeout}};
}

JobOptions job_options(const Flags& flags) {
  JobOptions options;
  const std::optional<std::string> device = flags.get<std::string>("device");
  if (device == "cpu") options.device = DeviceKind::kCpu;
  if (device == "cuda") options.device = DeviceKind::kCuda;
  options.gpu.tf32 = flags.get<std::string>("precision") == "tf32";
  options.gpu.deterministic = !flags.on("no-deterministic");
  options.threads = static_cast<int>(flags.get<std::int64_t>("threads").value_or(0));
  options.timeout = Seconds(flags.get<double>("timeout").value_or(options.timeout.count()));
  return options;
}

void print_result(const Communicator& world, const std::string& line) {
  if (world.rank() != 0) return;
  if (!(std::cout << line << std::endl)) throw Error("cannot write to standard output");
}

}  // namespace halay::cli

#include "launcher/settings/job_flags.h"

#include <iostream>

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "launcher/runtime/output_paths.h"

namespace halay {

namespace {

/// The value up to `last` whose name the flag gives, or else the first.
template <class Enum>
Enum chosen(const Flags& flags, const std::string& name, Enum last) {
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (flags.get<std::string>(name) == name_of(static_cast<Enum>(value)))
      return static_cast<Enum>(value);
  }
  return {};
}

}  // namespace

Flag algorithm_flag() {
  return choice_flag("algorithm", {"auto", "ring", "hierarchy", "doubling"},
                     "Forces one for host memory; ring also within a host.");
}

Flag timeout_flag() {
  Flag timeout = number_flag("timeout", "Fail if a peer is silent this long. Default: 300.", 1e-3);
  timeout.placeholder = "SECONDS";
  return timeout;
}

Flag compression_flag() {
  return choice_flag("compression", {"none", "fp16", "bf16"},
                     "The format of gradients between hosts.");
}

Compression compression_in(const Flags& flags) {
  return chosen(flags, "compression", Compression::kBfloat16);
}

Flag timeline_flag() {
  return text_flag("timeline", "FILE", "Write a trace of all ranks, for Perfetto.");
}

std::unique_ptr<Timeline> open_timeline(const Flags& flags, Communicator& world) {
  require_same(world, "--timeline", flags.has("timeline") ? "it" : "no such flag");
  run_on_root(world, [&] { refuse_harmful_output(flags, "timeline"); });
  return flags.has("timeline") ? std::make_unique<Timeline>(flags.required_text("timeline"), world)
                               : nullptr;
}

FlagGroup job_flags() {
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
       algorithm_flag(), timeout_flag()}};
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
  options.algorithm = chosen(flags, "algorithm", Algorithm::kDoubling);
  return options;
}

void print_result(const Communicator& world, const std::string& line) {
  if (world.rank() == 0) print_result(line);
}

void print_result(const std::string& line) {
  if (!(std::cout << line << '\n' << std::flush)) throw Error("cannot write to standard output");
}

}  // namespace halay

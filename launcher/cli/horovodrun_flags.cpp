#include "launcher/cli/horovodrun_flags.h"

#include <algorithm>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/encoding.h"
#include "halay/base/errors.h"
#include "launcher/cli/horovodrun_config.h"

namespace halay::cli {
namespace {

using supervisor::Options;

constexpr const char* kTwoValues = "MIN MAX";
constexpr double kMebibyte = 1 << 20;

/// Sets the variables through which the Python package takes these settings.
void set_rank_settings(const Flags& flags, Options& options) {
  const auto pass = [&](const std::string& name, const std::string& variable) {
    if (flags.has(name))
      options.environment.emplace_back("HOROVOD_" + variable, to_text(flags.values.at(name)));
  };
  pass("timeline-filename", "TIMELINE");
  pass("log-level", "LOG_LEVEL");
  pass("stall-check-warning-time-seconds", "STALL_CHECK_TIME_SECONDS");
  pass("stall-check-shutdown-time-seconds", "STALL_SHUTDOWN_TIME_SECONDS");
  if (const auto size = flags.get<double>("fusion-threshold-mb")) {
    options.environment.emplace_back("HOROVOD_FUSION_THRESHOLD",
                                     fmt::format("{:.0f}", *size * kMebibyte));
  }
  if (flags.has("no-stall-check") || flags.has("stall-check")) {
    const bool is_off = flags.get<bool>("no-stall-check").value_or(!flags.on("stall-check"));
    options.environment.emplace_back("HOROVOD_STALL_CHECK_DISABLE", is_off ? "1" : "0");
  }
}

void set_ssh_arguments(const Flags& flags, Options& options) {
  std::string arguments;
  if (const auto port = flags.get<std::int64_t>("ssh-port"))
    arguments += fmt::format(" -p {}", *port);
  if (const auto given = flags.get<std::string>("ssh-identity-file")) {
    const std::string file = std::filesystem::absolute(*given);
    if (!std::filesystem::exists(file)) reject_file(*given, "no such file");
    if (file.find(' ') != std::string::npos)
      throw InputError("--ssh-identity-file: Open MPI cannot pass on a path that has a space");
    arguments += " -i " + file;
  }
  if (arguments.empty()) return;
  for (const char* variable : {"OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args"})
    options.environment.emplace_back(variable, arguments.substr(1));
}

void set_network(const Flags& flags, Options& options) {
  if (const auto interfaces = flags.get<std::string>("network-interfaces")) {
    for (const char* variable : {"OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include",
                                 "PRTE_MCA_prte_if_include", "NCCL_SOCKET_IFNAME"})
      options.environment.emplace_back(variable, *interfaces);
  }
  if (flags.on("tcp")) {
    options.environment.insert(
        options.environment.end(),
        {{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "^openib,uct,ofi"}, {"NCCL_IB_DISABLE", "1"}});
  }
}

void log_idle_flags(const Flags& flags) {
  std::string names;
  for (const Flag& flag : idle_horovodrun_flags().flags) {
    if (flags.has(flag.name)) names += (names.empty() ? "--" : ", --") + flag.name;
  }
  if (!names.empty()) log::warning("these flags of horovodrun have no effect on halay: " + names);
}

}  // namespace

FlagGroup horovodrun_flags() {
  Flag binding = text_flag("binding-args", "TEXT", "As --mpi-args.");
  binding.any_text = true;
  return {
      "As in horovodrun",
      {text_flag("config-file", "FILE", "horovodrun's YAML file. Flags win over it."),
       integer_flag("ssh-port", 1, "Also -p. The port on which ssh reaches the hosts.", 65535),
       text_flag("ssh-identity-file", "FILE", "Also -i. The key with which ssh reaches them."),
       list_flag("network-interfaces", "The interfaces for MPI's and NCCL's TCP: eth0,eth1."),
       switch_flag("tcp", "Use TCP between hosts, and no InfiniBand."), binding,
       integer_flag("slots-per-host", 1, "The slots of a discovered host that names none.", 4096),
       number_flag("elastic-timeout", "Seconds to wait for hosts. Default: --start-timeout."),
       switch_flag("prefix-output-with-timestamp", "Make mpirun put the time before each line."),
       switch_flag("verbose", "Log the command of each launch."),
       number_flag("fusion-threshold-mb", "MiB at which a bucket of gradients is full.", 0, 1e6),
       text_flag("timeline-filename", "FILE", "Write a timeline of rank 0's operations."),
       switch_flag("stall-check", "Warn of a rank that does not come, and time out."),
       switch_flag("no-stall-check", "Wait without end for a rank that still answers."),
       number_flag("stall-check-warning-time-seconds", "Seconds before that warning."),
       number_flag("stall-check-shutdown-time-seconds", "Seconds before that timeout."),
       choice_flag("log-level", {"trace", "debug", "info", "warning", "error", "fatal"},
                   "The last two turn the ranks' warnings off."),
       switch_flag("check-build", "Also -cb. List the front ends and the libraries."),
       switch_flag("version", "Also -v. Print the version.")}};
}

FlagGroup idle_horovodrun_flags() {
  FlagGroup group{"Accepted from horovodrun, with no effect", {}};
  for (const char* name :
       {"mpi", "gloo", "jsrun", "disable-cache", "log-with-timestamp", "log-without-timestamp"})
    group.flags.push_back(switch_flag(name, ""));
  for (const std::string name :
       {"autotune", "hierarchical-allreduce", "hierarchical-allgather", "torus-allreduce",
        "timeline-mark-cycles", "mpi-threads-disable", "log-hide-timestamp"})
    group.flags.insert(group.flags.end(), {switch_flag(name, ""), switch_flag("no-" + name, "")});
  for (const char* name : {"cycle-time-ms", "cache-capacity", "num-nccl-streams", "thread-affinity",
                           "gloo-timeout-seconds", "autotune-log-file", "autotune-warmup-samples",
                           "autotune-steps-per-sample", "autotune-bayes-opt-max-samples",
                           "autotune-gaussian-process-noise"})
    group.flags.push_back(text_flag(name, "X", ""));
  group.flags.push_back(text_flag("blacklist-cooldown-range", kTwoValues, ""));
  return group;
}

std::string usual_spelling(const std::string& flag) {
  static const std::map<std::string, std::string> kSpellings{
      {"-np", "--np"},
      {"-n", "--np"},
      {"--num-proc", "--np"},
      {"--min-num-proc", "--min-np"},
      {"--max-num-proc", "--max-np"},
      {"-H", "--hosts"},
      {"-hostfile", "--hostfile"},
      {"-x", "--export"},
      {"--output-filename", "--log-dir"},
      {"--reset-limit", "--max-restarts"},
      {"-p", "--ssh-port"},
      {"-i", "--ssh-identity-file"},
      {"--network-interface", "--network-interfaces"},
      {"-prefix-timestamp", "--prefix-output-with-timestamp"},
      {"-cb", "--check-build"},
      {"-v", "--version"}};
  const auto found = kSpellings.find(flag);
  return found == kSpellings.end() ? flag : found->second;
}

bool takes_two_values(const Flag& flag) { return flag.placeholder == kTwoValues; }

std::string horovodrun_answer(const Flags& flags) {
  if (flags.on("check-build")) {
    return "halay " HALAY_VERSION R"(

Front ends: PyTorch, TensorFlow, Keras and NumPy. None is compiled against its framework.
Controller: MPI.
`halay doctor` lists the libraries that this build uses, among them NCCL.
)";
  }
  return flags.on("version") ? "halay " HALAY_VERSION "\n" : "";
}

void apply_horovodrun_flags(Flags flags, Options& options) {
  if (flags.has("stall-check") && flags.has("no-stall-check"))
    throw InputError("give only one of --stall-check and --no-stall-check");
  if (const auto path = flags.get<std::string>("config-file")) {
    const std::string text = decode_text(read_file(*path, 1 << 20), *path);
    flags.add_defaults(
        parse_horovodrun_config(text, *path, {horovodrun_flags(), idle_horovodrun_flags()}),
        {{"stall-check", "no-stall-check"}});
  }
  set_rank_settings(flags, options);
  set_ssh_arguments(flags, options);
  set_network(flags, options);
  options.default_slots = static_cast<int>(flags.get<std::int64_t>("slots-per-host").value_or(1));
  options.host_timeout =
      Seconds(flags.get<double>("elastic-timeout").value_or(options.start_timeout.count()));
  options.logs_launches = flags.on("verbose");
  if (flags.on("prefix-output-with-timestamp")) {
    if (options.through_srun)
      throw InputError("--prefix-output-with-timestamp needs mpirun, so it cannot go with --srun");
    options.launcher_arguments.emplace_back("--timestamp-output");
  }
  log_idle_flags(flags);
}

}  // namespace halay::cli

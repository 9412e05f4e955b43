#include "launcher/supervisor/rank_variables.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/base/path.h"

namespace halay::supervisor {
namespace {

/// mpirun does not number the nodes, so the division assumes that they have equally many ranks,
/// unless SLURM can tell. SLURM gives the tasks of each node as a list such as 4(x2),3.
constexpr std::string_view kRankNumbers = R"sh(if [ -n "$OMPI_COMM_WORLD_RANK" ]; then
  export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=$OMPI_COMM_WORLD_SIZE
  export LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK LOCAL_WORLD_SIZE=$OMPI_COMM_WORLD_LOCAL_SIZE
  export NODE_RANK=$((RANK / ${LOCAL_WORLD_SIZE:-1}))
  if [ -n "$SLURMD_NODENAME" ] && [ "$LOCAL_WORLD_SIZE" != "$WORLD_SIZE" ] &&
    halay_line=$(scontrol show hostnames "$SLURM_JOB_NODELIST" 2>/dev/null | grep -nxF "$SLURMD_NODENAME"); then
    NODE_RANK=$((${halay_line%%:*} - 1))
  fi
else
  export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID NODE_RANK=$SLURM_NODEID
  halay_nodes=0
  for halay_part in $(echo "$SLURM_STEP_TASKS_PER_NODE" | tr -d '()' | tr , ' '); do
    [ $halay_nodes -gt "$NODE_RANK" ] || export LOCAL_WORLD_SIZE=${halay_part%x*}
    case $halay_part in *x*) halay_nodes=$((halay_nodes + ${halay_part#*x})) ;; *) halay_nodes=$((halay_nodes + 1)) ;; esac
  done
fi
)sh";

/// Without a GPU, each rank of Hugging Face's Trainer would otherwise train alone. The files are
/// those of NVIDIA's, AMD's, WSL's and other makers' drivers. /dev/dri does not count, since
/// nearly every desktop has it.
constexpr std::string_view kCpuTraining = R"sh(halay_gpu=
for halay_file in /dev/nvidiactl /dev/kfd /dev/dxg /dev/accel* /dev/neuron0 /dev/davinci0; do
  [ ! -e "$halay_file" ] || halay_gpu=${CUDA_VISIBLE_DEVICES-all}
done
[ "${halay_gpu:--1}" != -1 ] || export ACCELERATE_USE_CPU="${ACCELERATE_USE_CPU:-true}"
)sh";

bool is_usual(const std::string& name) {
  return name == "PATH" || name == "LD_LIBRARY_PATH" || name == "PYTHONPATH" ||
         name == "MASTER_ADDR" || name == "MASTER_PORT" ||
         starts_with_any(name, {"HALAY_",  "HOROVOD_", "NCCL_",  "OMP_",       "UCX_",    "FI_",
                                "PSM2_",   "PSM3_",    "CUDA_",  "CUDNN_",     "CUBLAS_", "DNNL_",
                                "ONEDNN_", "MKL_",     "TORCH_", "PYTORCH_",   "GLOO_",   "TF_",
                                "KERAS_",  "JAX_",     "XLA_",   "ACCELERATE_"});
}

/// Returns whether a variable describes one host, one login or one rank, and so must not travel.
bool is_local(const std::string& name) {
  constexpr std::array<std::string_view, 14> kNames{
      "_",         "DISPLAY",  "HOST", "HOSTNAME",   "OLDPWD",     "PWD",
      "SHLVL",     "TMPDIR",   "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
      "NODE_RANK", "SHELLOPTS"};
  return std::find(kNames.begin(), kNames.end(), name) != kNames.end() ||
         starts_with_any(
             name, {"BASH", "LSB_", "OMPI_", "PBS_", "PMI", "PRTE_", "SLURM", "SSH_", "XDG_"});
}

/// Returns the variables of this process that the ranks inherit, as NAME=value. mpirun does not
/// pass its whole environment to ranks on other hosts.
Words inherited_variables(const Options& options) {
  const std::string listed = environment_text("OMPI_MCA_mca_base_env_list").value_or("");
  const bool is_scheduled = has_variable({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"});
  Words settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string setting = *entry;
    const std::string name = setting.substr(0, setting.find('='));
    const bool is_wanted = is_usual(name) || (options.as_horovod && !is_local(name));
    // A scheduler sets CUDA_VISIBLE_DEVICES separately on each node, and the user may have given
    // mpirun another value for any variable.
    const bool is_set_there = (name == "CUDA_VISIBLE_DEVICES" && is_scheduled) ||
                              has_argument(options, {name + '='}) ||
                              (';' + listed).find(';' + name + '=') != std::string::npos;
    const Words& asked = options.exported_variables;
    if ((is_wanted && !is_set_there && is_variable_name(name)) ||
        std::find(asked.begin(), asked.end(), name) != asked.end())
      settings.push_back(setting);
  }
  return settings;
}

/// Returns a port that is free on this host, and so probably on rank 0's. It lies below those that
/// Linux gives to outgoing connections.
int unused_port() {
  std::random_device source;
  std::uniform_int_distribution<std::uint16_t> ports(20000, 32000);
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{.sin_family = AF_INET};
  for (int tries = 0; tries < 100; ++tries) {
    address.sin_port = htons(ports(source));
    if (bind(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) break;
  }
  close(probe);
  return ntohs(address.sin_port);
}

/// Returns shell code for the address at which PyTorch's own back ends meet, on rank 0's host.
std::string master_script(const Options& options, const Hosts& hosts) {
  std::string address = "127.0.0.1";
  if (hosts.size() > 1) {
    const std::string first = hosts[0].name.substr(hosts[0].name.find('@') + 1);
    const bool is_loopback = first == "localhost" || first.starts_with("127.");
    address = shell_quoted(is_loopback ? host_name() : first);
  } else if (hosts.empty() && has_variable({"SLURM_JOB_ID"})) {
    address = R"sh($(scontrol show hostnames "$SLURM_JOB_NODELIST" 2>/dev/null | head -n 1))sh";
  } else if (hosts.empty() && launcher_chooses_hosts(options)) {
    // Only the launcher knows the hosts, and it usually starts with its own.
    address = shell_quoted(host_name());
  }
  return fmt::format(
      "[ -n \"$MASTER_ADDR\" ] || MASTER_ADDR={}\nexport MASTER_ADDR "
      "MASTER_PORT=${{MASTER_PORT:-{}}}\n",
      address, unused_port());
}

/// Listed hosts may have different numbers of slots, which the ranks fill in order.
std::string node_rank_script(const Hosts& hosts) {
  std::string firsts;
  int first = 0;
  for (const Host& host : hosts) firsts += ' ' + std::to_string(first += host.slots);
  return fmt::format(
      "NODE_RANK=0; for halay_first in{}; do [ $RANK -lt $halay_first ] || "
      "NODE_RANK=$((NODE_RANK + 1)); done\n",
      firsts);
}

std::string as_horovod_script() {
  const Path program = std::filesystem::read_symlink("/proc/self/exe");
  const Path folder = (program.parent_path() / HALAY_AS_HOROVOD).lexically_normal();
  if (!std::filesystem::exists(folder / "horovod" / "__init__.py"))
    throw InputError(fmt::format("--as-horovod needs {}; install halay again", folder.string()));
  return fmt::format(
      "export PYTHONPATH={}\"${{PYTHONPATH:+:$PYTHONPATH}}\"\n"
      "export HOROVOD_RANK=$RANK HOROVOD_SIZE=$WORLD_SIZE\n"
      "export HOROVOD_LOCAL_RANK=$LOCAL_RANK HOROVOD_LOCAL_SIZE=$LOCAL_WORLD_SIZE\n",
      shell_quoted(folder));
}

}  // namespace

bool starts_with_any(const std::string& text, std::initializer_list<std::string_view> starts) {
  return std::any_of(starts.begin(), starts.end(),
                     [&](std::string_view start) { return text.starts_with(start); });
}

bool has_argument(const Options& options, std::initializer_list<std::string_view> starts) {
  return std::any_of(options.launcher_arguments.begin(), options.launcher_arguments.end(),
                     [&](const std::string& word) { return starts_with_any(word, starts); });
}

bool has_variable(std::initializer_list<const char*> names) {
  return std::any_of(names.begin(), names.end(),
                     [](const char* name) { return environment_text(name).has_value(); });
}

bool launcher_chooses_hosts(const Options& options) {
  return has_variable({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) ||
         has_argument(options, {"-H", "-host", "--host", "-machinefile", "--machinefile"});
}

bool runs_on_slurm_hosts(const Options& options) {
  return has_variable({"SLURM_JOB_ID"}) && options.hosts.empty() &&
         options.discovery_script.empty();
}

std::string export_script(const Options& options, const Hosts& hosts) {
  Words settings = options.through_srun ? Words() : inherited_variables(options);
  std::copy_if(options.exported_variables.begin(), options.exported_variables.end(),
               std::back_inserter(settings),
               [](const std::string& each) { return each.find('=') != std::string::npos; });
  std::string script(kRankNumbers);
  if (!hosts.empty()) script += node_rank_script(hosts);
  for (const std::string& setting : settings) script += "export " + shell_quoted(setting) + '\n';
  script += kCpuTraining;
  return script + master_script(options, hosts) + (options.as_horovod ? as_horovod_script() : "");
}

}  // namespace halay::supervisor

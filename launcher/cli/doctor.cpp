#include <nlohmann/json.hpp>

#include <filesystem>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/cores.h"
#include "core/base/environment.h"
#include "core/base/module.h"
#include "core/base/text.h"
#include "core/comm/device_communicator.h"
#include "core/device/gpu.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"
#include "halay/context.h"
#include "launcher/cli/command.h"
#include "launcher/doctor/collective_check.h"
#include "launcher/doctor/model_report.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/random_workload.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"
#include "launcher/supervisor/launch.h"

namespace halay::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string why_no_gpu(const Context& job) {
  try {
    if (job.device().memory() == Memory::kHost) open_gpu(job.local_rank(), {});
    return "";
  } catch (const Unavailable& reason) {
    return reason.what();
  }
}

std::vector<Flag> model_flags() {
  std::vector<Flag> flags{
      text_flag("model", "MODEL",
                "Compare each op of this model's training step between the GPU and the CPU: " +
                    model_choices() + "."),
      text_flag("sample", "SHAPE", "One input, such as 32x32x3. Default: the model's."),
      integer_flag("window", 1, "The tokens in a sample. Default: as in train.", 1 << 20),
      integer_flag("classes", 2, "Default: the model's, or 10.", 1 << 20)};
  for (const char* name : {"set", "batch", "global-batch", "accumulate", "optimizer", "momentum",
                           "weight-decay", "clip-norm", "no-dropout", "no-sync-batch-norm"})
    flags.push_back(flag_of(name));
  return flags;
}

class Doctor {
 public:
  Doctor(const std::shared_ptr<Session>& session, const Flags& flags)
      : flags_(flags),
        session_(*session),
        as_json_(flags.on("json")),
        job_(session, job_options(flags)),
        world_(job_.world()) {}

  void examine() {
    require_same(world_, "--model", flags_.has("model") ? "a model" : "none");
    run_together(world_, [&] { choose_model(); });
    libraries();
    ranks();
    collectives();
    if (model_) model();
    if (advice_.empty() && fault_.empty()) say("nothing to mend");
    for (const std::string& line : advice_) say("to mend: " + line);
    findings_["advice"] = advice_;
    findings_["passed"] = fault_.empty();
    if (as_json_) print_result(world_, json_text(findings_));
    if (!fault_.empty()) throw_on_every_rank(Error(fault_));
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
    for (const std::string& text : allgather_text(world_, json_text(own))) {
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

  void collectives() {
    const doctor::CollectiveFindings own = doctor::check_collectives(job_);
    std::vector<std::string> faults = allgather_text(world_, own.fault);
    std::erase(faults, "");
    findings_["collective_faults"] = faults;
    for (const std::string& fault : faults) say(fault);
    if (!faults.empty()) {
      fault_ = faults[0];
      return advise("a collective gave wrong values; suspect those ranks' memory, GPUs or links");
    }
    if (world_.size() == 1)
      return say("allreduce: correct on 1 rank; run this under your launcher to check the others");
    const double gigabits = own.gigabits_per_second;
    const bool nccl = uses_nccl(world_);
    findings_["allreduce_gigabits_per_second"] = gigabits;
    findings_["nccl"] = nccl;
    say(fmt::format("allreduce: correct on {} ranks, {:.2f} Gbit/s through each at {} MiB{}",
                    world_.size(), gigabits, own.mebibytes, nccl ? ", with NCCL" : ""));
    const char* remedy = nccl ? "the network is slow; name its fastest interface in "
                                "NCCL_SOCKET_IFNAME, or train with --compression bf16"
                              : "the network is slow; name its fastest interface in --mca "
                                "btl_tcp_if_include, or train with --compression fp16";
    advise(world_.rank() > 0 || gigabits > 2 || job_.local_size() == job_.size() ? "" : remedy);
  }

  /// Each rank checks all ops on its own GPU, since any one GPU may be the bad one.
  void model() {
    const models::Workload& work = model_->workload;
    const std::string precision = settings_->get<std::string>("precision");
    say(fmt::format("model {} in {}, with {} of {} on each rank:", model_->name, precision,
                    counted(work.batch, "sample"), shape_text(work.sample)));
    const std::unique_ptr<Communicator> alone = session_.world().split(world_.rank(), 0);
    doctor::ModelFindings own;
    run_together(world_, [&] {
      own = doctor::check_model({*model_, *settings_, job_options(flags_).gpu}, job_, *alone);
    });
    const doctor::ModelReport report = doctor::report_on(own, world_);
    for (const std::string& line : report.lines) say(line);
    advice_.insert(advice_.end(), report.advice.begin(), report.advice.end());
    if (fault_.empty()) fault_ = report.fault;
    findings_["model"] = {{"name", model_->name},
                          {"precision", precision},
                          {"batch", work.batch},
                          {"sample", work.sample},
                          {"ranks", report.ranks}};
  }

  /// The model gets the batch and the window that `train` would give it.
  void choose_model() {
    if (!flags_.has("model")) {
      for (const Flag& flag : model_flags()) {
        if (flags_.has(flag.name)) throw InputError(fmt::format("--{} needs --model", flag.name));
      }
      return;
    }
    if (job_.device().memory() == Memory::kHost) {
      throw InputError(
          "--model compares a GPU with the CPU, but the device is a CPU; give --device cuda");
    }
    models::Definition& model = model_.emplace(model_with_workload(flags_));
    settings_ = RunSettings::resolve(flags_, model, job_.size());
    model.workload.batch = divide_up(settings_->sampler_options().global_batch, job_.size());
    if (model.input != InputKind::kTokens || flags_.has("window") || flags_.has("sample")) return;
    constexpr std::int64_t kLongestUsualWindow = 1024;
    const std::int64_t window = model.recipe.window > 0
                                    ? model.recipe.window
                                    : std::min(model.tokens.context, kLongestUsualWindow);
    if (window > 0) model.workload.sample = {window};
  }

  const Flags& flags_;
  const Session& session_;
  bool as_json_;
  Context job_;
  Communicator& world_;
  std::optional<models::Definition> model_;
  std::optional<RunSettings> settings_;
  std::vector<std::string> advice_;
  /// The first wrong result. Unlike advice, it makes the command fail.
  std::string fault_;
  Json findings_;
};

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check the libraries, the ranks, their cores and GPUs, and a model's ops.",
          .usage = "[FLAGS]",
          .groups = {{"Model", model_flags()},
                     {"Output", {switch_flag("json", "Print the findings as JSON.")}},
                     flag_group(kJobGroup)},
          .examples = R"(
  Under the launcher and the flags that you train with:
    mpirun -np 4 halay doctor --device cuda
  Before the first run on new GPUs, also with your model, precision and batch:
    mpirun -np 4 halay doctor --device cuda --model resnet50 --precision bf16 --batch 128
)",
          .alternatives = alternative_settings(),
          .run = [](const std::shared_ptr<Session>& session, const Flags& flags) {
            Doctor(session, flags).examine();
          }};
}

}  // namespace halay::cli

#include <csignal>
#include <iostream>

#include "collectives/launch_kind.h"
#include "core/base/cores.h"
#include "core/base/exit_status.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/io/toml_file.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/completion.h"
#include "launcher/runtime/job_options.h"
#include "launcher/search/command_launch.h"
#include "launcher/settings/config_file.h"

namespace halay::cli {
namespace {

int status_for(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailure;
}

std::vector<Command> all_commands() {
  return {train_command(),    eval_command(),   predict_command(),         generate_command(),
          tokenize_command(), export_command(), search_command(),          status_command(),
          report_command(),   run_command(),    bench_allreduce_command(), bench_train_command(),
          doctor_command()};
}

/// The command line with its config file, which is read once since it may be a pipe. A mistake is
/// kept until the job is joined, so that it is reported once.
class Request {
 public:
  Request(const std::vector<Command>& commands, const std::vector<std::string>& arguments) {
    try {
      invocation_ = parse_command_line(commands, arguments);
      config_ = invocation_.flags.get<std::string>("config").value_or("");
      std::error_code ignored;
      is_piped_ = std::filesystem::is_other(config_, ignored);
      if (!config_.empty() && !is_piped_) add_config(read_settings_text(config_));
    } catch (const InputError&) {
      mistake_ = std::current_exception();
    }
  }

  /// Help, the version, `status` and `report` start no MPI, which a process can do only once.
  bool needs_job() const {
    return mistake_ || (invocation_.command != nullptr && invocation_.command->run != nullptr);
  }

  void run_alone() const {
    if (invocation_.command != nullptr) return invocation_.command->run_alone(invocation_.flags);
    std::cout << invocation_.text << std::flush;
  }

  /// However short the steps, starting MPI on a busy host can take some seconds.
  Seconds timeout() const { return std::max(job_options(invocation_.flags).timeout, Seconds(30)); }

  void run(const std::shared_ptr<Session>& session) {
    Communicator& world = session->world();
    require_same(world, "halay's version", HALAY_VERSION);
    run_together(world, [&] {
      if (mistake_) std::rethrow_exception(mistake_);
    });
    require_same(world, "the command", invocation_.command->name);
    // Only rank 0 gets the launcher's input.
    if (!broadcast_text(world, is_piped_ ? "piped" : "").empty()) {
      std::string text;
      run_on_root(world, [&] {
        text = read_settings_text(config_);
        if (text.empty() && config_ != "/dev/null")
          reject_file(config_, "is empty; a pipe gives its text once, so a restart needs a file");
      });
      text = broadcast_text(world, std::move(text));
      run_together(world, [&] { add_config(text); });
    }
    invocation_.command->run(session, invocation_.flags);
  }

 private:
  void add_config(const std::string& text) {
    const Command& command = *invocation_.command;
    invocation_.flags.add_defaults(parse_config(text, config_, command.groups),
                                   command.alternatives);
  }

  Invocation invocation_;
  Path config_;
  bool is_piped_ = false;
  std::exception_ptr mistake_;
};

/// An error that all ranks share is printed once, and the job still closes in order.
int run_and_close(const std::shared_ptr<Session>& session, Request& request) {
  int status = kExitDone;
  try {
    request.run(session);
  } catch (const Stopped&) {
    supervision::report(supervision::kStopping);
    status = kExitStopped;
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    if (session->world().rank() == 0) log::error(error.what());
    status = status_for(error);
  }
  session->close();
  return status;
}

int print_completions(const std::vector<std::string>& arguments) {
  for (const std::string& word :
       completions(all_commands(), {arguments.begin() + 1, arguments.end()}))
    std::cout << word << '\n';
  return kExitDone;
}

int run(const std::vector<std::string>& arguments) {
  // A write past the file size limit then fails with a message, instead of killing the rank.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  std::shared_ptr<Session> session;
  try {
    const std::string first = arguments.empty() ? "" : arguments[0];
    restart_without_openmp_binding();
    // These three commands never join a job, even inside a SLURM allocation.
    if (first == "run") return supervise_from(arguments);
    if (first == "--complete") return print_completions(arguments);
    if (first == search::kTrialRankArgument) search::become_trial_rank();
    if (first == "train" || first == "search") exit_on_stop_signals();
    const std::vector<Command> commands = all_commands();
    Request request(commands, arguments);
    if (!request.needs_job()) {
      if (!collectives::is_later_rank()) request.run_alone();
      return kExitDone;
    }
    session = std::make_shared<Session>(request.timeout());
    return run_and_close(session, request);
  } catch (const std::exception& error) {
    // Only this rank knows of the error. Leaving without closing makes the launcher end the others.
    std::string origin;
    // A timeout's message already names the rank at fault, which is not this one.
    if (session && session->world().size() > 1 &&
        !std::string_view(error.what()).starts_with("no answer ")) {
      const Communicator& world = session->world();
      origin = fmt::format("rank {} on {}: ", world.rank(), world.host_of(world.rank()));
    }
    const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    log::error(origin + (no_memory ? "out of memory" : error.what()));
    return status_for(error);
  }
}

}  // namespace
}  // namespace halay::cli

int main(int argc, char** argv) { return halay::cli::run({argv + 1, argv + argc}); }

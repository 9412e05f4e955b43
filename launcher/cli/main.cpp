#include <csignal>
#include <iostream>

#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/completion.h"
#include "launcher/cli/job_flags.h"
#include "launcher/exit_status.h"

namespace halay::cli {
namespace {

int status_for(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailure;
}

std::vector<Command> all_commands() {
  return {train_command(),       eval_command(),   predict_command(), generate_command(),
          search_command(),      report_command(), run_command(),     bench_allreduce_command(),
          bench_train_command(), doctor_command()};
}

void dispatch(const std::shared_ptr<Session>& session, const std::vector<std::string>& arguments) {
  const std::vector<Command> commands = all_commands();
  Communicator& world = session->world();
  require_same(world, "halay's version", HALAY_VERSION);
  Invocation invocation;
  run_together(world, [&] { invocation = parse_command_line(commands, arguments); });
  require_same(world, "the command",
               invocation.command != nullptr ? invocation.command->name : "help");
  if (invocation.command != nullptr) {
    invocation.command->run(session, invocation.flags);
  } else if (world.rank() == 0) {
    std::cout << invocation.text << std::flush;
  }
}

/// An error that all ranks share is printed once, and the job still closes in order.
int run_and_close(const std::shared_ptr<Session>& session,
                  const std::vector<std::string>& arguments) {
  int status = kExitDone;
  try {
    dispatch(session, arguments);
  } catch (const Stopped& stop) {
    log::info(stop.what());
    status = kExitStopped;
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    if (session->world().rank() == 0) log::error(error.what());
    status = status_for(error);
  }
  session->close();
  return status;
}

/// Joining the job needs the timeout, but mistakes in the flags are reported after it, and once.
Seconds timeout_in(const std::vector<std::string>& arguments) {
  // However short the steps, starting MPI on a busy host can take some seconds.
  constexpr Seconds kShortest{30};
  try {
    return std::max(job_options(parse_command_line(all_commands(), arguments).flags).timeout,
                    kShortest);
  } catch (const InputError&) {
    return Communicator::kDefaultTimeout;
  }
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
    // These two are no ranks, also inside a SLURM allocation.
    if (first == "run") return supervise_from(arguments);
    if (first == "--complete") return print_completions(arguments);
    if (first == "train" || first == "search") catch_stop_signals();
    session = std::make_shared<Session>(timeout_in(arguments));
    return run_and_close(session, arguments);
  } catch (const std::exception& error) {
    // Only this rank knows. Leaving without closing makes the launcher end the others.
    std::string origin;
    // A timeout names the guilty rank, which is not this one.
    if (session && session->world().size() > 1 &&
        !std::string_view(error.what()).starts_with("no answer from")) {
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

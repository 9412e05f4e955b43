#include "launcher/python/native/process.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sysexits.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "collectives/launch_kind.h"
#include "collectives/named/negotiator.h"
#include "core/base/cores.h"
#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "halay/base/errors.h"
#include "halay/session.h"

namespace halay::python {
namespace {

using collectives::Negotiator;

struct ExitState {
  Session* session;
  std::vector<Negotiator*> channels;
  /// The communicator of all ranks, or null if this rank has already called `shutdown`.
  Communicator* job;
  Seconds silence;
  std::vector<std::string> files_to_remove;
};

void leave(const std::vector<Negotiator*>& channels) {
  std::vector<std::shared_future<collectives::Outcome>> leaves;
  leaves.reserve(channels.size());
  for (Negotiator* channel : channels)
    leaves.push_back(
        channel->submit({.header = {.type = collectives::RequestHeader::Type::kLeave}}));
  for (const auto& left : leaves) {
    if (!left.get().failure.empty()) throw CommunicationError(left.get().failure);
  }
}

void shut_down(const ExitState& state) {
  leave(state.channels);
  if (Communicator* job = state.job) {
    // This runs the same collectives as `shutdown`, which other ranks may have called instead of
    // exiting.
    Negotiator whole_job(job->split(0, job->rank()), std::vector<std::string>(job->size()),
                         {.silence = state.silence});
    leave({&whole_job});
  }
  state.session->close();
}

/// Closes the job when the process exits. It uses on_exit, since Python's exit handlers are not
/// told the status. Handlers run in reverse order, so this one runs before the libraries shut down.
void close_at_exit(Session* session, std::vector<Negotiator*> channels, Communicator* job,
                   double silence, std::vector<std::string> files_to_remove) {
  on_exit(
      [](int status, void* given) {
        // A failing rank does not wait for its peers, so that the launcher ends the job with this
        // status.
        if (status != 0 && status != EX_TEMPFAIL) return;
        const auto& state = *static_cast<ExitState*>(given);
        try {
          shut_down(state);
        } catch (const std::exception& error) {
          log::error(error.what());
          supervision::report(std::string(supervision::kFailed) + '1');
          std::_Exit(1);
        }
        std::error_code ignored;
        for (const std::string& path : state.files_to_remove) {
          if (status == 0) std::filesystem::remove(path, ignored);
        }
      },
      new ExitState{session, std::move(channels), job, Seconds(silence),
                    std::move(files_to_remove)});
}

void obey_stop_signals_only_from(pid_t parent) {
  static pid_t obeyed = 0;
  obeyed = parent;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int number, siginfo_t* signal, void* /*context*/) {
    if (number == SIGTERM && (signal->si_pid == obeyed || signal->si_pid == getpid())) _exit(0);
  };
  for (const int number : {SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);
}

}  // namespace

void bind_process(nanobind::module_& module) {
  module.def("close_at_exit", &close_at_exit, nanobind::arg(), nanobind::arg(),
             nanobind::arg().none(), nanobind::arg(), nanobind::arg());
  module.def("obey_stop_signals_only_from", &obey_stop_signals_only_from);
  module.def("is_child_of_rank", &collectives::is_child_of_rank);
  module.def("variable", [](const char* name) { return environment_text(name).value_or(""); });
  module.def("cpu_kind", &processor_name);
  module.def("report_interrupt", [] { supervision::report(supervision::kInterrupted); });
  module.def("report_saved", [](const std::string& subject) {
    supervision::report(supervision::about(supervision::kSaved, subject));
  });
  module.def("was_saved", [](const std::string& subject) {
    return supervision::happened_earlier(supervision::about(supervision::kSaved, subject));
  });
}

}  // namespace halay::python

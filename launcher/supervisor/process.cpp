#include "launcher/supervisor/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::supervisor {
namespace {

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error(fmt::format("cannot make a pipe: {}", std::strerror(errno)));
  return ends;
}

/// mpirun aborts its job after ten SIGPIPEs, as when Ctrl-C has ended a `tee` that reads its
/// output. The signal is blocked rather than ignored, since mpirun installs its own handler.
void block_sigpipe() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

std::vector<char*> pointers_to(const Words& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs in the forked child. A rank's sockets must not be held open by what it starts.
void isolate(const Process::Isolation& isolation) {
  dup2(open(isolation.errors.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
  close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
}

/// Runs in the forked child, and executes the command. If that fails, it writes errno to
/// `failures`.
[[noreturn]] void exec_child(char* const* words, char* const* variables, Process::Capture capture,
                             Process::Input input, int output, int failures) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // Otherwise a background process group that uses the terminal would be stopped.
  (void)std::signal(SIGTTOU, SIG_IGN);
  if (input != Process::Input::kShared) {
    const off_t position = lseek(STDIN_FILENO, 0, SEEK_CUR);
    const char* path = input == Process::Input::kSameFile ? "/proc/self/fd/0" : "/dev/null";
    if (dup2(open(path, O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0)
      lseek(STDIN_FILENO, position, SEEK_SET);
  }
  if (capture == Process::Capture::kOutput || capture == Process::Capture::kBoth) {
    dup2(output, STDOUT_FILENO);
  } else {
    block_sigpipe();
  }
  if (capture == Process::Capture::kErrors || capture == Process::Capture::kBoth)
    dup2(output, STDERR_FILENO);
  execvpe(words[0], words, variables);
  const int cause = errno;
  _exit(write(failures, &cause, sizeof cause) > 0 ? 127 : 126);
}

int shell_status(int raw) { return WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw); }

}  // namespace

Process::Process(const Words& command, Capture capture, Input input, const Isolation* isolation) {
  const std::vector<char*> words = pointers_to(command);
  const std::vector<char*> variables =
      isolation != nullptr ? pointers_to(isolation->environment) : std::vector<char*>();
  const auto [output, child_output] = make_pipe();
  const auto [failures, child_failures] = make_pipe();
  id_ = fork();
  if (id_ == 0) {
    if (isolation != nullptr) isolate(*isolation);
    exec_child(words.data(), isolation != nullptr ? variables.data() : environ, capture, input,
               child_output, child_failures);
  }
  int cause = errno;
  close(child_output);
  close(child_failures);
  const bool failed = id_ < 0 || read(failures, &cause, sizeof cause) > 0;
  close(failures);
  if (failed) {
    close(output);
    if (id_ > 0) waitpid(id_, nullptr, 0);
    throw InputError(fmt::format("cannot start {}: {}", command[0], std::strerror(cause)));
  }
  output_ = output;
  fcntl(output_, F_SETFL, O_NONBLOCK);
}

Process::~Process() {
  kill();
  close(output_);
}

std::optional<int> Process::status() {
  if (int raw = 0; !status_ && waitpid(id_, &raw, WNOHANG) == id_) status_ = shell_status(raw);
  return status_;
}

std::string Process::take_output() const {
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(read(output_, text.data(), text.size()), 0));
  return text;
}

void Process::await_output(Seconds limit) const {
  pollfd output{.fd = output_, .events = POLLIN};
  const auto milliseconds = static_cast<int>(limit.count() * 1e3);
  // A pipe with no writers is always ready, so a short sleep keeps the caller from spinning.
  if (poll(&output, 1, milliseconds) > 0 && (output.revents & POLLIN) == 0) poll(nullptr, 0, 1);
}

bool Process::output_has_ended() const {
  pollfd output{.fd = output_, .events = POLLIN};
  return poll(&output, 1, 0) > 0 && (output.revents & POLLIN) == 0;
}

void Process::signal_group(int number) const { ::kill(-id_, number); }

void Process::signal(int number) const {
  if (!status_) ::kill(id_, number);
}

void Process::kill() {
  if (status()) return;
  signal_group(SIGKILL);
  int raw = 0;
  waitpid(id_, &raw, 0);
  status_ = shell_status(raw);
}

std::string output_of(const Words& command) {
  try {
    Process process(command, Process::Capture::kBoth);
    std::string text;
    for (bool has_ended = false; !has_ended && process.age() < Seconds(10);) {
      process.await_output(Seconds(0.01));
      has_ended = process.status().has_value();
      text += process.take_output();
    }
    return text;
  } catch (const InputError&) {
    return "";
  }
}

bool is_variable_name(std::string_view text) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 &&
         std::all_of(text.begin(), text.end(), fits);
}

std::string shell_quoted(const std::string& text) {
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return word + '\'';
}

}  // namespace halay::supervisor

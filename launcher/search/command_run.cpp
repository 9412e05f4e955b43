#include "launcher/search/command_run.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "core/base/exit_status.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/json.h"
#include "core/io/unicode.h"
#include "core/train/script_records.h"
#include "halay/train/stop_signals.h"
#include "launcher/search/score_lines.h"
#include "launcher/search/trial_folders.h"

namespace halay::search {
namespace {

using supervisor::Process;
namespace fs = std::filesystem;

constexpr Seconds kTick{0.02};
constexpr Seconds kLineInterval{10};
/// A command gets this long to save. `halay run --requeue` waits a little longer for the search.
constexpr Seconds kTimeToSave{200};
constexpr Seconds kTimeToExit{5};
/// A signal for the whole job may end the command a moment before it reaches this rank.
constexpr Seconds kSignalDelay{1};

/// Returns the scores that earlier launches of the command have printed.
std::vector<StepScore> recorded_scores(const Path& folder) {
  std::vector<StepScore> scores;
  std::ifstream file(folder / run_files::kMetrics, std::ios::binary);
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const nlohmann::json record = parse_json(line);
    const std::optional<RecordPlace> place = RecordPlace::of(record);
    if (place && record.contains(kScoreName) && record[kScoreName].is_number())
      scores.push_back({place->step, record[kScoreName]});
  }
  return scores;
}

/// Returns the line near the end of a log that best says what went wrong, or "".
std::string cause_in(const Path& log) {
  constexpr std::streamoff kTailBytes = 8192;
  std::ifstream file(log, std::ios::binary | std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kTailBytes, 0));
  std::string last;
  std::string last_error;
  for (std::string line; std::getline(file, line);) {
    if (trimmed(line).empty() || line.starts_with(kScoreMark)) continue;
    last = trimmed(line).substr(0, 300);
    // mpirun prints its own lines after a rank's error, so the last line is often not the cause.
    if (line.find("Error: ") != std::string::npos ||
        (last_error.empty() && line.find("error: ") != std::string::npos))
      last_error = last;
  }
  return last_error.empty() ? last : last_error;
}

class CommandWatch {
 public:
  explicit CommandWatch(const CommandRun& run)
      : run_(run),
        log_path_(run.order.folder / kTrialLog),
        scores_(recorded_scores(run.order.folder)),
        records_(run.order.folder, run.program, json_text(run.order.settings),
                 {.step = scores_.empty() ? 0 : scores_.back().step,
                  .metric = kScoreName,
                  .hosts = run.hosts}),
        log_(File::open_to_append(log_path_)),
        lines_(std::bind_front(&CommandWatch::take_score, this)),
        first_step_(scores_.empty() ? -1 : scores_.back().step) {
    // A search that was killed may have left processes of this trial running.
    TrialProcesses::send(SIGKILL, run.processes.all());
    const Process::Isolation isolation{run.launch.environment, log_path_};
    process_.emplace(run.launch.line, Process::Capture::kOutput, Process::Input::kNothing,
                     &isolation);
  }
  CommandWatch(const CommandWatch&) = delete;
  CommandWatch& operator=(const CommandWatch&) = delete;
  ~CommandWatch() { signal_all(SIGKILL); }

  Report run() {
    while (!end_) {
      const std::optional<int> status = process_->status();
      read_output(status ? Seconds() : kTick);
      if (end_) break;
      if (status && (*status > 128 || *status == kExitStopped)) await_stop_request();
      if (status && !stop_requested()) {
        judge_exit(*status);
      } else if (stop_requested()) {
        stop();
      } else if (is_hung()) {
        fail(fmt::format(
            "it printed nothing for {:g} s, and counts as hung; --timeout sets that limit",
            run_.longest_silence.count()));
      }
    }
    terminate();
    const Report& report = end_.value();
    const std::string& error = report.result.error;
    const bool is_whole = report.kind == Report::Kind::kResult && report.divisor == 1;
    records_.end(!error.empty() ? state_after_error(error)
                 : is_whole     ? RunState::kFinished
                                : RunState::kStopped,
                 error);
    return report;
  }

 private:
  /// Copies the output to the log, and takes its scores.
  void read_output(Seconds wait) {
    process_->await_output(wait);
    // The reads are bounded, so that a command that never stops writing cannot delay a stop.
    for (int reads = 0; reads < 32; ++reads) {
      const std::string text = process_->take_output();
      if (text.empty()) return;
      log_.write(text);
      find_scores(text);
    }
  }

  void find_scores(std::string_view text) {
    try {
      lines_.add(text);
    } catch (const InputError& error) {
      if (!end_) fail(error.what());
    }
  }

  void take_score(StepScore score) {
    if (end_) return;
    if (!std::isfinite(score.value))
      return fail(
          fmt::format("training has diverged: the score at step {} is not finite", score.step));
    // A command that starts again repeats steps, and the newer scores hold.
    while (!scores_.empty() && scores_.back().step >= score.step) scores_.pop_back();
    scores_.push_back(score);
    records_.write({{"event", "eval"},
                    {"step", score.step},
                    {"split", "validation"},
                    {kScoreName, score.value}});
    if (since_line_.elapsed() > kLineInterval) {
      since_line_.restart();
      log::announce(
          fmt::format("{}: step {}: score {:.6g}", run_.order.name, score.step, score.value));
    }
    judge_rungs();
  }

  void judge_rungs() {
    for (const Rung* rung = next_rung();
         !end_ && rung != nullptr && rung->scores <= std::ssize(scores_); rung = next_rung()) {
      Report report = report_of(rung->scores, rung->divisor);
      const bool goes_on = rung->lets_pass(scores_[rung->scores - 1].value, run_.rules);
      report.result.goes_on = goes_on;
      if (!goes_on) {
        end_ = report;
        return;
      }
      report.kind = Report::Kind::kRung;
      run_.report_rung(report);
      ++passed_rungs_;
    }
  }

  const Rung* next_rung() const {
    const std::vector<Rung>& rungs = run_.order.task.rungs;
    return passed_rungs_ < rungs.size() ? &rungs[passed_rungs_] : nullptr;
  }

  Report report_of(std::int64_t scores, std::int64_t divisor) {
    const StepScore& score = scores_[scores - 1];
    return {.divisor = divisor,
            .result = {.seconds = since_report_.restart().count(),
                       .figures = {{kScoreName, score.value}},
                       .step = score.step,
                       .scores = scores}};
  }

  void fail(std::string error) {
    end_ = {.divisor = next_rung() != nullptr ? next_rung()->divisor : 1,
            .result = {.error = std::move(error), .seconds = since_report_.elapsed().count()}};
  }

  static void await_stop_request() {
    for (const Stopwatch waiting; !stop_requested() && waiting.elapsed() < kSignalDelay;)
      std::this_thread::sleep_for(kTick);
  }

  void judge_exit(int status) {
    find_scores("\n");
    judge_rungs();
    if (end_) return;
    if (status == kExitDone && !scores_.empty()) {
      end_ = report_of(std::ssize(scores_), 1);
    } else if (status == kExitDone) {
      fail(fmt::format("it printed no line \"{} STEP VALUE\" on standard output", kScoreMark));
    } else {
      const std::string cause = cause_in(log_path_);
      fail((status > 128 && status < 128 + NSIG
                ? fmt::format("it was ended by signal {}", status - 128)
                : fmt::format("it ended with status {}", status)) +
           (cause.empty() ? "" : ": " + cause));
    }
  }

  bool is_hung() {
    std::error_code ignored;
    const std::uintmax_t size = fs::file_size(log_path_, ignored);
    if (std::exchange(log_size_, size) != size) silence_.restart();
    return silence_.elapsed() > run_.longest_silence;
  }

  /// Returns whether the command has exited, and so has every process that shares its output.
  bool has_ended() { return process_->status() && process_->output_has_ended(); }

  /// Reads the output until `is_over`, or for `limit`. Returns whether it is over.
  bool read_until(const std::function<bool()>& is_over, Seconds limit) {
    for (const Stopwatch waiting; waiting.elapsed() < limit; read_output(kTick)) {
      if (is_over()) return true;
    }
    return false;
  }

  /// Asks the command to save. Only processes that catch SIGUSR1 get it, since it would kill
  /// others, such as a shell around the script. The trial counts as stopped, whatever its exit
  /// status.
  void stop() {
    const std::vector<pid_t> savers = run_.processes.catching(SIGUSR1);
    TrialProcesses::send(SIGUSR1, savers);
    const auto lives = [](pid_t process) { return kill(process, 0) == 0; };
    read_until([&] { return has_ended() || std::ranges::none_of(savers, lives); }, kTimeToSave);
    if (!savers.empty()) read_until([&] { return process_->status().has_value(); }, kSignalDelay);
    const bool has_advanced =
        !savers.empty() && !scores_.empty() && scores_.back().step > first_step_;
    if (end_) return;
    end_ = {process_->status() == kExitStopped || has_advanced ? Report::Kind::kSaved
                                                               : Report::Kind::kUnsaved};
  }

  void signal_all(int number) const {
    process_->signal_group(number);
    TrialProcesses::send(number, run_.processes.all());
  }

  /// Frees the group's cores and GPUs for the next trial.
  void terminate() {
    if (has_ended()) return;
    // `halay run` would take SIGTERM as the request to save. Its death makes mpirun end the ranks
    // on all hosts.
    run_.hosts.size() > 1 ? process_->signal_group(SIGKILL) : signal_all(SIGTERM);
    if (read_until([&] { return has_ended(); }, kTimeToExit)) return;
    signal_all(SIGKILL);
    read_until([&] { return has_ended(); }, kTimeToExit);
  }

  const CommandRun& run_;
  Path log_path_;
  std::vector<StepScore> scores_;
  ScriptRecords records_;
  File log_;
  ScoreLines lines_;
  /// The step of the last score before this launch, or -1.
  std::int64_t first_step_;
  std::optional<Process> process_;
  std::size_t passed_rungs_ = 0;
  std::optional<Report> end_;
  std::uintmax_t log_size_ = 0;
  Stopwatch silence_;
  Stopwatch since_report_;
  Stopwatch since_line_;
};

}  // namespace

Report run_command(const CommandRun& run) { return CommandWatch(run).run(); }

}  // namespace halay::search

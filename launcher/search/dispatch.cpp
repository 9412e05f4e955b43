#include "launcher/search/dispatch.h"

#include <array>
#include <future>
#include <thread>

#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"

namespace halay::search {
namespace {

using nlohmann::json;

constexpr Seconds kRoundTime{0.02};
constexpr std::string_view kEnd = "end";

/// A message is a line of JSON, and then perhaps a state.
std::pair<json, std::string> unpack(std::string message) {
  const std::size_t end = message.find('\n');
  json head = json::parse(message.substr(0, end));
  return {std::move(head), std::move(message.erase(0, end + 1))};
}

class Dispatcher {
 public:
  explicit Dispatcher(const DispatchParts& parts)
      : parts_(parts), world_(parts.world), tasks_(world_.size() / parts.ranks_per_trial) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() { parts_.runner.cancel(); }

  void run() {
    for (std::string report; exchange(std::move(report));) report = await_news();
  }

 private:
  /// Returns once any group has finished, with this rank's report, if it has one.
  std::string await_news() {
    for (;;) {
      std::string report;
      if (!running_.valid()) {
        std::this_thread::sleep_for(kRoundTime);
      } else if (running_.wait_for(kRoundTime) == std::future_status::ready) {
        const std::optional<TrialRunner::Outcome> outcome = running_.get();
        if (outcome && world_.rank() % parts_.ranks_per_trial == 0)
          report = json_text(json(outcome->result)) + '\n' + outcome->state;
      }
      std::array<bool, 2> any{!report.empty(), stop_requested()};
      world_.allreduce(view_of(any), ReduceOp::kMax);
      if (any[0]) return report;
      if (!any[1]) continue;
      log::info("stopped on a signal; the finished trials are saved, so run it again to go on");
      throw Stopped();
    }
  }

  /// Hands in results and deals new tasks. Returns false once the search is over.
  bool exchange(std::string report) {
    std::vector<std::string> messages = gather_text(world_, std::move(report));
    run_on_root(world_, [&] {
      take_reports(messages);
      messages = give_orders();
    });
    std::string order = scatter_text(world_, messages);
    if (order.empty()) return true;
    // The group's rank 0 may have finished the last task a moment before this rank.
    if (running_.valid()) running_.get();
    if (order == kEnd) return false;
    auto [head, state] = unpack(std::move(order));
    running_ = std::async(
        std::launch::async, [this, task = head.get<FoldTask>(), from = std::move(state)]() mutable {
          return parts_.runner.run(parts_.trial(task.trial), task, std::move(from));
        });
    return true;
  }

  void take_reports(std::vector<std::string>& reports) {
    for (std::size_t rank = 0; rank < reports.size(); ++rank) {
      if (reports[rank].empty()) continue;
      const auto [head, state] = unpack(std::move(reports[rank]));
      const FoldTask task =
          std::exchange(tasks_[rank / parts_.ranks_per_trial], std::nullopt).value();
      parts_.scheduler->finish(task, head.get<TaskResult>(), state);
      parts_.on_result(task, head.get<TaskResult>());
    }
  }

  /// Returns the message for each rank.
  std::vector<std::string> give_orders() {
    std::vector<std::string> orders(world_.size());
    for (std::size_t group = 0; group < tasks_.size(); ++group) {
      if (tasks_[group] || !(tasks_[group] = parts_.scheduler->next())) continue;
      const FoldTask task = tasks_[group].value();
      const auto first =
          orders.begin() + static_cast<std::ptrdiff_t>(group) * parts_.ranks_per_trial;
      std::fill_n(first, parts_.ranks_per_trial, json_text(json(task)) + '\n');
      *first += parts_.scheduler->state_for(task);
    }
    if (parts_.scheduler->is_over()) orders.assign(orders.size(), std::string(kEnd));
    return orders;
  }

  const DispatchParts& parts_;
  Communicator& world_;
  /// Rank 0 keeps the task that each group is running.
  std::vector<std::optional<FoldTask>> tasks_;
  /// This future's destructor waits for the task.
  std::future<std::optional<TrialRunner::Outcome>> running_;
};

}  // namespace

void dispatch(const DispatchParts& parts) { Dispatcher(parts).run(); }

}  // namespace halay::search

#include "launcher/search/scheduler.h"

namespace halay::search {

using Status = TrialStatus::Status;

void Scheduler::queue(Task task) {
  ++open_tasks_[task.trial];
  queue_.push_back(std::move(task));
}

void Scheduler::queue_runs(std::int64_t trial, std::int64_t divisor) {
  for (std::int64_t run = 0; run < rules_.runs(); ++run) {
    const TaskResult* result = journal_.find({trial, run, divisor});
    if (result != nullptr && !result->error.empty()) break;
    if (result == nullptr) queue({trial, run, divisor});
  }
}

std::optional<Task> Scheduler::next() {
  if (queue_.empty()) fill_queue();
  if (queue_.empty()) return std::nullopt;
  Task task = std::move(queue_.front());
  queue_.pop_front();
  return task;
}

void Scheduler::finish(const Task& task) {
  std::int64_t ended = 1;
  // The later runs of a trial that has failed cannot change its status.
  if (const TaskResult* result = journal_.find(task); result != nullptr && !result->error.empty()) {
    ended += static_cast<std::int64_t>(std::erase_if(queue_, [&](const Task& other) {
      return other.trial == task.trial && other.run > task.run;
    }));
  }
  if ((open_tasks_.at(task.trial) -= ended) > 0) return;
  open_tasks_.erase(task.trial);
  after_tasks_of(task.trial);
}

std::vector<TrialStatus> Scheduler::statuses() const {
  std::vector<TrialStatus> all;
  for (std::int64_t trial = 0; trial < journal_.trials(); ++trial) {
    TrialStatus status = standings_.status_of(trial);
    if (status.status == Status::kWaiting && !is_waiting(trial)) {
      if (status.scores.empty()) continue;
      status.status = Status::kStopped;
    }
    all.push_back(std::move(status));
  }
  standings_.sort(all);
  return all;
}

}  // namespace halay::search

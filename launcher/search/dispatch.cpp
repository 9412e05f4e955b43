#include "launcher/search/dispatch.h"

#include <array>
#include <future>
#include <mutex>
#include <thread>

#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"
#include "launcher/search/packed_folder.h"
#include "launcher/supervisor/launch.h"

namespace halay::search {
namespace {

using Json = nlohmann::ordered_json;
using nlohmann::json;
namespace fs = std::filesystem;

constexpr Seconds kRoundTime{0.02};
constexpr std::string_view kEnd = "end";

/// A message is a line of JSON, and then perhaps a packed folder.
std::string_view folder_in(const std::string& message) {
  return std::string_view(message).substr(message.find('\n') + 1);
}
std::string_view head_of(const std::string& message) {
  return std::string_view(message).substr(0, message.find('\n'));
}

/// Rank 0's side: it takes the groups' reports, and gives their orders.
class Dealer {
 public:
  /// `sees_folder` has a text for each rank, which is empty unless that rank sees the folder.
  Dealer(Coordinator& coordinator, int ranks_per_trial, std::vector<std::string> sees_folder)
      : coordinator_(coordinator),
        group_size_(ranks_per_trial),
        sees_folder_(std::move(sees_folder)),
        orders_(sees_folder_.size() / group_size_) {}

  /// Returns the message for each rank. After an error, the running tasks are asked to save.
  std::vector<std::string> answer(const std::vector<std::string>& reports) {
    std::vector<std::string> messages(reports.size());
    for (std::size_t group = 0; group < orders_.size(); ++group)
      guard([&] { take_reports(group, reports[group * group_size_]); });
    for (std::size_t group = 0; group < orders_.size(); ++group) {
      if (!orders_[group] && !stop_requested()) guard([&] { give_order(group, messages); });
    }
    if (coordinator_.is_due_to_write()) guard([&] { coordinator_.write_progress(); });
    const auto is_running = [](const std::optional<Order>& order) { return order.has_value(); };
    if (std::ranges::none_of(orders_, is_running))
      messages.assign(messages.size(), std::string(kEnd));
    return messages;
  }

  /// Throws the first error that has stopped the search, if there is one.
  void check() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void guard(const std::function<void()>& task) {
    try {
      task();
    } catch (const std::exception&) {
      if (!error_) error_ = std::current_exception();
      request_stop();
    }
  }

  void take_reports(std::size_t group, const std::string& message) {
    if (message.empty()) return;
    const auto reports = json::parse(head_of(message)).get<std::vector<Report>>();
    const Order order = orders_[group].value();
    if (reports.back().kind != Report::Kind::kRung) orders_[group].reset();
    if (!folder_in(message).empty())
      unpack_folder(folder_in(message), coordinator_.folder() / order.folder);
    for (const Report& report : reports) {
      if (report.kind == Report::Kind::kError) throw Error(report.result.error);
      if (report.kind == Report::Kind::kBadInput) throw InputError(report.result.error);
      coordinator_.take(order.task, report);
    }
  }

  void give_order(std::size_t group, std::vector<std::string>& messages) {
    const std::optional<Order> order = coordinator_.next();
    if (!order) return;
    const std::size_t first = group * group_size_;
    const std::string files =
        sees_folder_[first].empty() ? pack_folder(coordinator_.folder() / order->folder) : "";
    const Json head{Json(json(order->task)), order->settings, order->name, order->folder.string()};
    std::fill_n(&messages[first], group_size_, json_text(head) + '\n');
    messages[first] += files;
    orders_[group] = order;
  }

  Coordinator& coordinator_;
  std::size_t group_size_;
  std::vector<std::string> sees_folder_;
  /// The order that each group is working on.
  std::vector<std::optional<Order>> orders_;
  std::exception_ptr error_;
};

/// Every rank's side: it runs its group's orders on a thread.
class Worker {
 public:
  Worker(const DispatchParts& parts, bool sees_folder)
      : trials_(parts.trials),
        leads_(parts.world.rank() % parts.ranks_per_trial == 0),
        is_staged_(leads_ && !sees_folder),
        root_(is_staged_ ? fs::temp_directory_path() / ("halay-" + supervisor::random_name())
                         : parts.out) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    if (running_.valid()) {
      request_stop();
      running_.wait();
    }
    if (std::error_code ignored; is_staged_) fs::remove_all(root_, ignored);
  }

  void start(std::string message) {
    running_ = std::async(std::launch::async,
                          [this, message = std::move(message)] { return work(message); });
  }

  /// Waits up to `limit` for the task's end, and returns the message for rank 0, which may be
  /// empty.
  std::string await_reports(Seconds limit) {
    std::string files;
    if (!running_.valid()) {
      std::this_thread::sleep_for(limit);
    } else if (running_.wait_for(limit) == std::future_status::ready) {
      Report last;
      std::tie(last, files) = running_.get();
      add_report(std::move(last));
    }
    const std::lock_guard lock(mutex_);
    return reports_.empty() ? "" : json_text(json(std::exchange(reports_, {}))) + '\n' + files;
  }

  /// The group's rank 0 may have finished the last task a moment before this rank.
  void finish() {
    if (running_.valid()) running_.get();
  }

 private:
  void add_report(Report report) {
    const std::lock_guard lock(mutex_);
    if (leads_) reports_.push_back(std::move(report));
  }

  /// Returns the last report, and the run's files if they must travel.
  std::pair<Report, std::string> work(const std::string& message) {
    const Json head = Json::parse(head_of(message));
    const Order order{json(head[0]).get<Task>(), head[1], head[2],
                      root_ / head[3].get<std::string>()};
    const Stopwatch clock;
    if (is_staged_) unpack_folder(folder_in(message), order.folder);
    Report report = trials_.run(order, std::bind_front(&Worker::add_report, this));
    if (report.result.seconds == 0) report.result.seconds = clock.elapsed().count();
    if (!is_staged_) return {report, ""};
    std::string files = pack_folder(order.folder);
    fs::remove_all(order.folder);
    return {report, std::move(files)};
  }

  Trials& trials_;
  bool leads_;
  bool is_staged_;
  Path root_;
  std::mutex mutex_;
  std::vector<Report> reports_;
  std::future<std::pair<Report, std::string>> running_;
};

}  // namespace

void dispatch(const DispatchParts& parts) {
  Communicator& world = parts.world;
  Coordinator* const coordinator = parts.coordinator;
  const std::string owner =
      broadcast_text(world, coordinator != nullptr ? coordinator->lock().record() : "");
  const bool sees_folder = coordinator != nullptr || FolderLock::is_signed_by(parts.out, owner);
  std::vector<std::string> messages = gather_text(world, sees_folder ? "yes" : "");
  std::optional<Dealer> dealer;
  if (coordinator != nullptr) dealer.emplace(*coordinator, parts.ranks_per_trial, messages);
  Worker worker(parts, sees_folder);

  std::string reports;
  for (bool has_news = true;;) {
    // A signal may reach only some ranks, and all groups must stop.
    std::array<bool, 2> any{has_news, stop_requested()};
    world.allreduce(view_of(any), ReduceOp::kMax);
    if (any[1]) request_stop();
    if (any[0]) {
      messages = gather_text(world, std::move(reports));
      run_on_root(world, [&] { messages = dealer->answer(messages); });
      std::string order = scatter_text(world, messages);
      if (!order.empty()) worker.finish();
      if (order == kEnd) break;
      if (!order.empty()) worker.start(std::move(order));
    }
    reports = worker.await_reports(kRoundTime);
    has_news = !reports.empty() || (coordinator != nullptr && coordinator->is_due_to_write());
  }
  run_on_root(world, [&] { dealer->check(); });
  if (broadcast_text(world, stop_requested() ? "yes" : "").empty()) return;
  log::info("stopped on a signal; run it again to go on");
  throw Stopped();
}

}  // namespace halay::search

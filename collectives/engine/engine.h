#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>

#include "collectives/engine/executor.h"

namespace halay {

struct EngineOptions {
  /// The largest message. The same on all ranks.
  std::int64_t segment_bytes = std::int64_t{256} << 10;
  /// Without it, collectives advance only inside `start` and `wait`.
  bool background_thread = true;
};

/// A communicator for host memory, which runs our own schedules on a transport.
///
/// MPI moves data only while a thread is inside it. A caller that waits does that work itself.
/// While the caller computes, a background thread does; since the two may share one core, that
/// thread naps whenever it finds nothing to do, and sleeps while nothing is queued.
class Engine final : public Communicator {
 public:
  explicit Engine(std::unique_ptr<Transport> transport, EngineOptions options = {});
  ~Engine() override;

  int rank() const override { return transport_->rank(); }
  int size() const override { return transport_->size(); }
  std::string host_of(int rank) const override { return transport_->host_of(rank); }

  Work start(const Collective& collective) override;
  void set_timeout(Seconds timeout) override;
  void abandon() noexcept override;

 private:
  void finish(std::int64_t ticket) override;
  void run_in_background();

  // These need `mutex_`.
  bool idle() const { return head_ == queue_.size() || failure_; }
  bool advance() noexcept;
  bool advance_head();
  const Pipeline& pipeline_for(const Collective& collective);
  void fail(std::exception_ptr failure) noexcept;

  std::unique_ptr<Transport> transport_;
  EngineOptions options_;
  Executor executor_;
  std::map<std::tuple<Collective::Kind, std::int64_t, DataType, int>, Pipeline> pipelines_;
  std::byte barrier_token_{};

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Collective> queue_;
  std::size_t head_ = 0;
  bool head_begun_ = false;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  Seconds timeout_ = kDefaultTimeout;
  std::exception_ptr failure_;
  bool asleep_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace halay

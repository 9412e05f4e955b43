#include "halay/context.h"

#include "collectives/device/gpu_communicator.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"
#include "launcher/device_choice.h"

namespace halay {
namespace {

/// One line for each run of ranks on one host with one kind of device.
void log_devices(Communicator& world, const Device& device) {
  const std::vector<std::string> places = allgather_text(
      world, fmt::format("on {}: {}", world.host_of(world.rank()), device.description()));
  for (std::size_t first = 0, end = 0; first < places.size(); first = end) {
    while (end < places.size() && places[end] == places[first]) ++end;
    const std::string ranks = end - first == 1 ? fmt::format("rank {}", first)
                                               : fmt::format("ranks {}-{}", first, end - 1);
    log::info(fmt::format("{} of {} {}", ranks, places.size(), places[first]));
  }
}

}  // namespace

Context::Context(std::shared_ptr<Session> session, const JobOptions& options)
    : session_(std::move(session)) {
  world().set_timeout(options.timeout);
  require_same(world(), "--algorithm", std::string(name_of(options.algorithm)));
  world().set_algorithm(options.algorithm);
  DeviceChoice choice = choose_device(*session_, options);
  device_ = std::move(choice.device);
  threads_ = choice.threads;
  log_devices(world(), *device_);
  warn_once(world(), choice.advice);
  gpu_world_ = connect_gpus(world(), dynamic_cast<Gpu*>(device_.get()), options.timeout);
}

void Context::close() {
  device_->drain(Queue::kCompute);
  world().close();
  session_->close();
}

Context init(const JobOptions& options) {
  return {std::make_shared<Session>(options.timeout), options};
}

}  // namespace halay

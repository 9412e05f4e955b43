#include "halay/context.h"

#include "collectives/device/gpu_communicator.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"
#include "launcher/runtime/device_choice.h"

namespace halay {

Context::Context(std::shared_ptr<Session> session, const JobOptions& options)
    : session_(std::move(session)) {
  world().set_timeout(options.timeout);
  require_same(world(), "--algorithm", std::string(name_of(options.algorithm)));
  world().set_algorithm(options.algorithm);
  DeviceChoice choice = choose_device(*session_, options);
  device_ = std::move(choice.device);
  threads_ = choice.placement.threads;
  cores_.assign(choice.placement.cores.begin(), choice.placement.cores.end());
  advice_ = choice.placement.advice;
  std::string device = device_->description();
  if (device_->memory() == Memory::kDevice) device += ", " + counted(threads_, "thread");
  log_placements(world(), device, choice.placement.cores, session_->transport());
  warn_once(world(), choice.advice);
  warn_once(world(), session_->network_advice());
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

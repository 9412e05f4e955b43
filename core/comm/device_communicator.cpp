#include "core/comm/device_communicator.h"

#include <algorithm>

#include "core/device/gpu.h"

namespace halay {
namespace {

std::vector<Work> start_each(Communicator& group, std::span<const Collective> collectives) {
  std::vector<Work> works;
  for (const Collective& collective : collectives) works.push_back(group.start(collective));
  return works;
}

}  // namespace

void DeviceCommunicator::run_alone(const Collective& collective) {
  if (collective.kind == Collective::Kind::kAlltoall)
    device_.copy(collective.buffer, collective.result, Queue::kCompute);
  if (collective.order == Order::kByRank)
    dynamic_cast<Gpu&>(device_).add(collective.buffer, collective.result, Queue::kCompute);
}

std::vector<Work> DeviceCommunicator::start_together_on_device(
    std::span<const Collective> collectives) {
  return start_each(*this, collectives);
}

std::vector<Work> start_together(Communicator& group, std::span<const Collective> collectives) {
  auto* on_device = dynamic_cast<DeviceCommunicator*>(&group);
  if (on_device == nullptr || group.size() == 1 ||
      std::any_of(collectives.begin(), collectives.end(),
                  [](const Collective& each) { return each.buffer.memory == Memory::kHost; }))
    return start_each(group, collectives);
  for (const Collective& collective : collectives)
    check_collective(collective, group.rank(), group.size());
  return on_device->start_together_on_device(collectives);
}

Communicator& host_group(Communicator& group) {
  auto* on_device = dynamic_cast<DeviceCommunicator*>(&group);
  return on_device != nullptr ? on_device->host() : group;
}

bool uses_nccl(const Communicator& group) {
  const auto* on_device = dynamic_cast<const DeviceCommunicator*>(&group);
  return on_device != nullptr && on_device->is_nccl();
}

}  // namespace halay

#include "collectives/transport/mpi_transport.h"

#include "collectives/transport/mpi_messages.h"
#include "collectives/transport/mpi_window.h"
#include "core/base/deadline.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

// Ranks start messages in the same order, and MPI keeps that order, so one tag is enough.
constexpr int kTag = 0;
// Open MPI creates a group by sending messages on the parent communicator, so those need their own
// tag.
constexpr int kGroupTag = 1;
constexpr int kProbeTag = 2;

struct ProbeSwitch {
  std::mutex mutex;
  bool on = true;
};

ProbeSwitch& probe_switch() {
  static auto* const instance = new ProbeSwitch;  // Threads may outlive static objects.
  return *instance;
}

struct HostInfo {
  std::array<char, MPI_MAX_PROCESSOR_NAME> host{};
  int lowest_rank_on_host = 0;
};

}  // namespace

void check_mpi(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw CommunicationError(fmt::format("MPI failed while {}: {}", action, text.data()));
}

void stop_all_probes() {
  const std::lock_guard lock(probe_switch().mutex);
  probe_switch().on = false;
}

std::unique_lock<std::mutex> lock_running_mpi() {
  std::unique_lock lock(probe_switch().mutex);
  if (!probe_switch().on) lock.unlock();
  return lock;
}

MpiTransport::MpiTransport(MPI_Comm communicator) : communicator_(communicator) {
  constexpr std::string_view kAction = "grouping ranks by host";
  int size = 0;
  check_mpi(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN), kAction);
  check_mpi(MPI_Comm_size(communicator, &size), kAction);
  check_mpi(MPI_Comm_rank(communicator, &rank_), kAction);
  check_mpi(
      MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &own_host_),
      kAction);
  HostInfo own{.lowest_rank_on_host = rank_};
  host_name().copy(own.host.data(), own.host.size() - 1);
  check_mpi(MPI_Bcast(&own.lowest_rank_on_host, 1, MPI_INT, 0, own_host_), kAction);
  probes_.resize(size);
  std::vector<HostInfo> infos(size);
  check_mpi(
      MPI_Allgather(&own, sizeof own, MPI_BYTE, infos.data(), sizeof own, MPI_BYTE, communicator),
      kAction);
  for (const HostInfo& info : infos) {
    hosts_.emplace_back(info.host.data());
    host_ids_.push_back(info.lowest_rank_on_host);
  }
}

MpiTransport::~MpiTransport() {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0) return;
  // MPI_Comm_free is formally collective, but it does not communicate, so a destructor may call it.
  MPI_Comm_free(&own_host_);
  MPI_Comm_free(&communicator_);
}

void MpiTransport::start_send(int lane, int peer, std::span<const std::byte> bytes) {
  Message& message = lanes_.at(lane) = {.peer = peer};
  check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, kTag, communicator_,
                  &message.request),
        message);
}

void MpiTransport::start_receive(int lane, int peer, std::span<std::byte> bytes) {
  Message& message = lanes_.at(lane) = {.peer = peer, .incoming = true};
  check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, kTag, communicator_,
                  &message.request),
        message);
}

bool MpiTransport::finished(int lane) {
  Message& message = lanes_.at(lane);
  if (message.request == MPI_REQUEST_NULL) return true;
  int done = 0;
  check(MPI_Test(&message.request, &done, MPI_STATUS_IGNORE), message);
  return done != 0;
}

void MpiTransport::send_probe(int peer, const ProbeMessage& probe) {
  const ProbeMessage& kept = probes_.at(peer).at(static_cast<std::size_t>(probe.kind)) = probe;
  MPI_Request request = MPI_REQUEST_NULL;
  // A failed send is ignored. The peer sees it as silence, which is what the stall probe looks for.
  if (MPI_Isend(&kept, sizeof kept, MPI_BYTE, peer, kProbeTag, communicator_, &request) ==
      MPI_SUCCESS)
    MPI_Request_free(&request);
}

std::optional<std::pair<int, ProbeMessage>> MpiTransport::receive_probe() {
  const auto running = lock_running_mpi();
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  if (running) MPI_Improbe(MPI_ANY_SOURCE, kProbeTag, communicator_, &found, &message, &status);
  ProbeMessage probe;
  if (found == 0 ||
      MPI_Mrecv(&probe, sizeof probe, MPI_BYTE, &message, MPI_STATUS_IGNORE) != MPI_SUCCESS)
    return std::nullopt;
  return std::pair(status.MPI_SOURCE, probe);
}

void MpiTransport::wait_for_any() {
  std::array<MPI_Request, kLanes> requests{};
  for (int lane = 0; lane < kLanes; ++lane) requests.at(lane) = lanes_.at(lane).request;
  int lane = MPI_UNDEFINED;
  check_mpi(MPI_Waitany(kLanes, requests.data(), &lane, MPI_STATUS_IGNORE), "waiting");
  if (lane != MPI_UNDEFINED) lanes_.at(lane).request = MPI_REQUEST_NULL;
}

std::int64_t MpiTransport::shareable_bytes() const { return free_window_bytes(own_host_); }

std::shared_ptr<std::byte> MpiTransport::open_window(std::int64_t bytes_each, Seconds timeout) {
  const Deadline deadline(
      timeout,
      fmt::format("no answer from the other ranks on {} while sharing memory", host_name()));
  return map_window(own_host_, bytes_each);
}

std::unique_ptr<Transport> MpiTransport::subgroup(const std::vector<int>& members,
                                                  Seconds timeout) {
  constexpr std::string_view kAction = "making a group";
  const Deadline deadline(
      timeout, fmt::format("rank {} on {} had no answer while {}", rank_, host_name(), kAction));
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group some = MPI_GROUP_NULL;
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(MPI_Comm_group(communicator_, &all), kAction);
  check_mpi(MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &some), kAction);
  check_mpi(MPI_Comm_create_group(communicator_, some, kGroupTag, &part), kAction);
  MPI_Group_free(&some);
  MPI_Group_free(&all);
  return std::make_unique<MpiTransport>(part);
}

std::unique_ptr<Messages> MpiTransport::open_messages(Seconds timeout) {
  return std::make_unique<MpiMessages>(timeout, this);
}

void MpiTransport::cancel() noexcept {
  for (Message& message : lanes_) {
    if (message.request == MPI_REQUEST_NULL) continue;
    if (message.incoming) MPI_Cancel(&message.request);  // Open MPI cannot cancel a send.
    MPI_Request_free(&message.request);
  }
}

void MpiTransport::check(int status, const Message& message) const {
  if (status == MPI_SUCCESS) return;
  check_mpi(status,
            fmt::format("{} rank {} on {}", message.incoming ? "receiving from" : "sending to",
                        message.peer, host_of(message.peer)));
}

}  // namespace halay::collectives

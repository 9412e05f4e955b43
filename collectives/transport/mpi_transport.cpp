#include "collectives/transport/mpi_transport.h"

#include "core/base/environment.h"
#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {
namespace {

// Ranks start messages in the same order, and MPI keeps that order, so one tag is enough.
constexpr int kTag = 0;

std::vector<std::string> gather_hosts(MPI_Comm communicator) {
  int size = 0;
  check_mpi(MPI_Comm_size(communicator, &size), "counting ranks");
  using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
  Name own{};
  host_name().copy(own.data(), own.size() - 1);
  std::vector<Name> names(size);
  check_mpi(MPI_Allgather(own.data(), sizeof(Name), MPI_CHAR, names.data(), sizeof(Name), MPI_CHAR,
                          communicator),
            "exchanging host names");
  std::vector<std::string> hosts;
  hosts.reserve(names.size());
  for (const Name& name : names) hosts.emplace_back(name.data());
  return hosts;
}

}  // namespace

void check_mpi(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw CommunicationError(fmt::format("MPI failed while {}: {}", action, text.data()));
}

MpiTransport::MpiTransport(MPI_Comm communicator)
    : communicator_(communicator), hosts_(gather_hosts(communicator)) {
  check_mpi(MPI_Comm_rank(communicator, &rank_), "finding this rank");
}

void MpiTransport::start_send(int lane, int peer, std::span<const std::byte> bytes) {
  Message& message = lanes_.at(lane) = {.peer = peer, .bytes = static_cast<int>(bytes.size())};
  check(
      MPI_Isend(bytes.data(), message.bytes, MPI_BYTE, peer, kTag, communicator_, &message.request),
      message);
}

void MpiTransport::start_receive(int lane, int peer, std::span<std::byte> bytes) {
  Message& message = lanes_.at(lane);
  message = {.peer = peer, .bytes = static_cast<int>(bytes.size()), .incoming = true};
  check(
      MPI_Irecv(bytes.data(), message.bytes, MPI_BYTE, peer, kTag, communicator_, &message.request),
      message);
}

bool MpiTransport::finished(int lane) {
  Message& message = lanes_.at(lane);
  int done = 0;
  MPI_Status status;
  check(MPI_Test(&message.request, &done, &status), message);
  if (done == 0 || !message.incoming) return done != 0;

  int bytes = 0;
  check(MPI_Get_count(&status, MPI_BYTE, &bytes), message);
  if (bytes != message.bytes) {
    throw CommunicationError(fmt::format(
        "rank {} on {} sent {} bytes where {} were due: the ranks are in different collectives",
        message.peer, host_of(message.peer), bytes, message.bytes));
  }
  return true;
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

}  // namespace halay

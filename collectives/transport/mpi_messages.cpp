#include "collectives/transport/mpi_messages.h"

#include <algorithm>
#include <list>
#include <map>
#include <vector>

#include "collectives/transport/mpi_transport.h"
#include "core/base/deadline.h"

namespace halay::collectives {
namespace {

constexpr int kHeaderTag = 0;
/// Open MPI has at least 2^23 - 1 tags on each of its networks.
constexpr std::int64_t kDataTags = 1 << 22;
/// MPI counts bytes in an int.
constexpr std::size_t kLargestPart = std::size_t{1} << 30;

/// Starts one request for each part of `bytes`.
template <class Byte, class Start>
std::vector<MPI_Request> start_parts(Start start, std::span<Byte> bytes, int peer,
                                     std::int64_t number, MPI_Comm communicator) {
  std::vector<MPI_Request> requests;
  const int tag = static_cast<int>(1 + number % kDataTags);
  for (std::size_t at = 0; at < bytes.size(); at += kLargestPart) {
    const int count = static_cast<int>(std::min(kLargestPart, bytes.size() - at));
    check_mpi(start(&bytes[at], count, MPI_BYTE, peer, tag, communicator, &requests.emplace_back()),
              "starting a send or a receive");
  }
  return requests;
}

bool all_finished(std::span<MPI_Request> requests) {
  int done = 0;
  check_mpi(
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
      "sending or receiving");
  return done != 0;
}

}  // namespace

struct MpiMessages::State {
  MPI_Comm communicator = MPI_COMM_NULL;
  /// The headers that MPI may still be reading.
  std::list<std::pair<std::string, MPI_Request>> headers;
  /// The header that is arriving, with its sender. A long one needs that rank's help to arrive.
  std::optional<std::pair<int, std::string>> incoming;
  MPI_Request incoming_request = MPI_REQUEST_NULL;
  std::map<Ticket, std::vector<MPI_Request>> transfers;
  Ticket tickets = 0;
};

MpiMessages::MpiMessages(Seconds timeout, const MpiTransport* group)
    : state_(std::make_unique<State>()) {
  const Deadline deadline(timeout, "no answer from the other ranks while connecting");
  check_mpi(MPI_Comm_dup(group != nullptr ? group->communicator() : MPI_COMM_WORLD,
                         &state_->communicator),
            "connecting");
  check_mpi(MPI_Comm_set_errhandler(state_->communicator, MPI_ERRORS_RETURN), "connecting");
}

MpiMessages::~MpiMessages() = default;

void MpiMessages::send_header(int peer, std::string header) {
  const auto running = lock_running_mpi();
  if (!running) return;
  auto& [kept, request] = state_->headers.emplace_back(std::move(header), MPI_REQUEST_NULL);
  check_mpi(MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_BYTE, peer, kHeaderTag,
                      state_->communicator, &request),
            "sending");
}

std::optional<std::pair<int, std::string>> MpiMessages::receive_header() {
  const auto running = lock_running_mpi();
  if (!running) return std::nullopt;
  state_->headers.remove_if([](auto& sent) { return all_finished({&sent.second, 1}); });
  if (!state_->incoming) start_next_header();
  if (!state_->incoming || !all_finished({&state_->incoming_request, 1})) return std::nullopt;
  return std::exchange(state_->incoming, std::nullopt);
}

void MpiMessages::start_next_header() {
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  check_mpi(
      MPI_Improbe(MPI_ANY_SOURCE, kHeaderTag, state_->communicator, &found, &message, &status),
      "receiving");
  if (found == 0) return;
  int bytes = 0;
  check_mpi(MPI_Get_count(&status, MPI_BYTE, &bytes), "receiving");
  std::string& header =
      state_->incoming.emplace(status.MPI_SOURCE, std::string(bytes, '\0')).second;
  check_mpi(MPI_Imrecv(header.data(), bytes, MPI_BYTE, &message, &state_->incoming_request),
            "receiving");
}

MpiMessages::Ticket MpiMessages::start_send(int peer, std::int64_t number,
                                            std::span<const std::byte> bytes) {
  if (const auto running = lock_running_mpi())
    state_->transfers[state_->tickets] =
        start_parts(MPI_Isend, bytes, peer, number, state_->communicator);
  return state_->tickets++;
}

MpiMessages::Ticket MpiMessages::start_receive(int peer, std::int64_t number,
                                               std::span<std::byte> bytes) {
  if (const auto running = lock_running_mpi())
    state_->transfers[state_->tickets] =
        start_parts(MPI_Irecv, bytes, peer, number, state_->communicator);
  return state_->tickets++;
}

bool MpiMessages::finished(Ticket ticket) {
  const auto running = lock_running_mpi();
  if (!running || !all_finished(state_->transfers.at(ticket))) return false;
  state_->transfers.erase(ticket);
  return true;
}

void MpiMessages::cancel() noexcept {
  const auto running = lock_running_mpi();
  for (auto& [ticket, requests] : state_->transfers) {
    for (MPI_Request& request : requests) {
      if (!running || request == MPI_REQUEST_NULL) continue;
      MPI_Cancel(&request);
      MPI_Request_free(&request);
    }
  }
}

}  // namespace halay::collectives

#include "collectives/nccl/stall_inquiry.h"

#include <algorithm>

#include "core/base/text.h"

namespace halay::nccl {
namespace {

/// The inquiry can be short, since all ranks began to wait within one step of each other.
constexpr Seconds kLongestInquiry{20};

}  // namespace

StallInquiry::StallInquiry(Communicator& host) : group_(host.split(0, 0)) {
  if (!host.allows_threads()) group_ = nullptr;
}

std::string StallInquiry::explain(std::string_view action, Seconds timeout, std::int64_t reached) {
  std::string stall =
      fmt::format("no answer through NCCL for {:g} s during {}", timeout.count(), action);
  if (!group_) return stall;
  std::vector<std::int64_t> counts;
  try {
    group_->set_timeout(std::min(timeout, kLongestInquiry));
    counts = group_->gather_sizes({reached});
  } catch (const CommunicationError& silence) {
    return fmt::format("{}; asking the other ranks failed too: {}", stall, silence.what());
  }

  if (const auto [least, most] = std::minmax_element(counts.begin(), counts.end());
      *least < *most) {
    const auto rank = static_cast<int>(least - counts.begin());
    return fmt::format("{}: the GPU of rank {} on {} has not finished its earlier work", stall,
                       rank, group_->host_of(rank));
  }
  return stall +
         ": every rank has come to it, so look at the links; `ncclras` shows NCCL's own view";
}

}  // namespace halay::nccl

#pragma once

#include <memory>

#include "halay/base/errors.h"
#include "halay/comm/communicator.h"

namespace halay::nccl {

/// Finds who holds up NCCL, which does not say. The ranks that have waited too long compare their
/// progress, on a group of their own since the caller's thread may be anywhere.
class StallInquiry {
 public:
  /// Collective.
  explicit StallInquiry(Communicator& host);

  /// The message for a stall of `timeout` during `action`. `reached` counts the collectives that
  /// this rank's GPU has come to.
  std::string explain(std::string_view action, Seconds timeout, std::int64_t reached);

 private:
  /// Null where MPI allows no second thread.
  std::unique_ptr<Communicator> group_;
};

}  // namespace halay::nccl

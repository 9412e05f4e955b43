#pragma once

#include <memory>

#include "halay/base/errors.h"
#include "halay/comm/communicator.h"

namespace halay::nccl {

/// Finds the rank that stalls an NCCL collective, which NCCL does not report. The ranks that have
/// timed out compare their progress. They use a separate group, since the caller's thread may be
/// using the host communicator.
class StallInquiry {
 public:
  /// Collective.
  explicit StallInquiry(Communicator& host);

  /// Returns the error message for a stall of `timeout` during `action`. `reached` is the number of
  /// collectives that this rank's GPU has started.
  std::string explain(std::string_view action, Seconds timeout, std::int64_t reached);

 private:
  /// This is null if MPI allows no second thread.
  std::unique_ptr<Communicator> group_;
};

}  // namespace halay::nccl

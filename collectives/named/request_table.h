#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "collectives/named/request.h"

namespace halay::collectives {

using SharedHeader = std::shared_ptr<const RequestHeader>;

/// Records which ranks have submitted which operations. Every rank keeps a copy and enters the same
/// headers in the same order, so all ranks reach the same decisions without a coordinator.
class RequestTable {
 public:
  struct Decision {
    std::string name;
    /// Holds each rank's header, or null for a rank that has not submitted the operation.
    std::vector<SharedHeader> headers;
    /// The error message, or empty if the operation is to run.
    std::string failure;
  };

  struct Round {
    std::vector<Decision> decisions;
    /// The rank that joined last, once all ranks have joined. Until then it is negative.
    int last_to_join = -1;
    /// The error message if a rank has left without joining.
    std::string join_failure;
  };

  /// `ranks` holds each rank's name for messages, such as "rank 2 on node7".
  explicit RequestTable(std::vector<std::string> ranks);

  void enter(int rank, const SharedHeader& header);
  /// Removes and returns the operations that can now run or must fail, oldest first.
  Round decide();

  bool all_have_left() const;
  /// Returns the lowest rank that has submitted this pending operation.
  int first_to_wait(const std::string& name) const;
  /// Returns a message that names a rank that has not submitted this pending operation, and what
  /// that rank waits for instead.
  std::string describe_stall(const std::string& name) const;

 private:
  enum class State : std::uint8_t { kActive, kJoined, kLeft };

  struct Entry {
    std::int64_t order = 0;
    std::vector<SharedHeader> headers;
    /// The message of a rank that has timed out on this operation.
    std::string failure;
  };

  /// Returns the ranks in `state` that have not submitted the operation.
  std::vector<int> absent(const Entry& entry, State state) const;
  std::string find_error(const std::string& name, const Entry& entry) const;

  std::vector<std::string> ranks_;
  std::vector<State> states_;
  std::map<std::string, Entry> open_;
  /// The pending operations that have changed since the last `decide`. Only they need checking,
  /// unless a rank's state has changed.
  std::set<std::string> changed_;
  bool states_have_changed_ = false;
  std::int64_t entries_ = 0;
  int last_to_join_ = -1;
};

}  // namespace halay::collectives

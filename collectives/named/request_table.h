#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "collectives/named/request.h"

namespace halay::collectives {

using SharedHeader = std::shared_ptr<const RequestHeader>;

/// Who has submitted what. Every rank keeps a copy and enters the same notices in the same order,
/// so all come to the same decisions without a coordinator.
class RequestTable {
 public:
  struct Decision {
    std::string name;
    /// By rank; null for one that has not submitted it.
    std::vector<SharedHeader> headers;
    /// Empty if the operation is to run.
    std::string failure;
  };

  struct Round {
    std::vector<Decision> decisions;
    /// Once all ranks have joined, the last of them. Otherwise negative.
    int last_to_join = -1;
    /// Set if a rank has left instead.
    std::string join_failure;
  };

  /// `ranks` names each for messages: "rank 2 on node7".
  explicit RequestTable(std::vector<std::string> ranks);

  void enter(int rank, const SharedHeader& header);
  /// Takes out what can be decided by now, oldest first.
  Round decide();

  bool all_have_left() const;
  /// The lowest rank that waits for this open operation.
  int first_to_wait(const std::string& name) const;
  /// Whom this open operation waits for, and what they wait for instead.
  std::string describe_stall(const std::string& name) const;

 private:
  enum class State : std::uint8_t { kActive, kJoined, kLeft };

  struct Entry {
    std::int64_t order = 0;
    std::vector<SharedHeader> headers;
    /// Why a rank has given up on it.
    std::string failure;
  };

  /// Those in this state that have not submitted it.
  std::vector<int> absent(const Entry& entry, State state) const;
  std::string find_error(const std::string& name, const Entry& entry) const;

  std::vector<std::string> ranks_;
  std::vector<State> states_;
  std::map<std::string, Entry> open_;
  /// Only these open operations can have become decidable, unless a rank's state has changed.
  std::set<std::string> changed_;
  bool states_have_changed_ = false;
  std::int64_t entries_ = 0;
  int last_to_join_ = -1;
};

}  // namespace halay::collectives

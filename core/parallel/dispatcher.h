#pragma once

#include <functional>
#include <map>

#include "core/parallel/centre_protocol.h"

namespace halay {

/// Rank 0's part in one round of a Centre. It answers each finished window with a turn, and passes
/// the steps' results on to all ranks, in the order of the steps.
class Dispatcher {
 public:
  using Send = std::function<void(int rank, CentreMessage)>;

  /// `order` begins with `first_step`.
  Dispatcher(CommitOrder order, std::int64_t first_step, int ranks, Send send)
      : order_(std::move(order)),
        send_(std::move(send)),
        requested_(ranks),
        kept_{first_step, first_step},
        unsent_from_(ranks, first_step) {}

  void on_request(int rank, std::vector<StepResult> results);
  void on_close() { order_.close(); }

 private:
  /// Returns the results that `rank` has not had, up to the first step that has no turn yet.
  std::vector<StepResult> take_results_for(int rank);

  CommitOrder order_;
  Send send_;
  /// The results of each rank that waits for its turn.
  std::vector<std::vector<StepResult>> requested_;
  /// The results that have had their turn, by step.
  std::map<std::int64_t, StepResult> results_;
  /// The steps that follow each other without a gap, and that some rank has not had.
  Range kept_;
  std::vector<std::int64_t> unsent_from_;
};

}  // namespace halay

#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "core/parallel/centre_shard.h"
#include "core/parallel/commit_order.h"

namespace halay {

/// What a step of asynchronous training has given, in a form that can travel between ranks.
struct StepResult {
  std::int64_t step = 0;
  double learning_rate = 0;
  // These seven are a Score's.
  double loss_sum = 0;
  std::int64_t correct = 0;
  std::int64_t samples = 0;
  std::int64_t targets = 0;
  double weight = 0;
  double gradient_norm = 0;
  std::int64_t tokens = 0;
  /// Rank 0 fills this in.
  CommitOrder::Turn turn;
};

/// A message between the ranks of a Centre. Each kind uses only the fields that it names.
struct CentreMessage {
  enum class Kind : std::uint8_t {
    /// To rank 0: the sender has finished its window, with these `results`.
    kRequest,
    /// To rank 0: deal out no more windows.
    kClose,
    /// From rank 0: the receiver's `turn`, and the `results` that it has not had yet.
    kTurn,
    /// From rank 0: the round ends with commit `turn.number`, and with these last `results`.
    kOver,
    /// To each rank: the values of `commit` follow.
    kPush,
    /// A rank that has waited long asks all others for their state.
    kQuestion,
    /// The sender has taken `steps` so far, and `is_waiting` or computes.
    kAnswer
  };

  struct Fields {
    Kind kind = Kind::kClose;
    /// Rounds count from 1.
    std::int64_t round = 0;
    CommitOrder::Turn turn;
    CentreShard::Commit commit;
    std::int64_t steps = 0;
    bool is_waiting = false;
  };

  Fields fields;
  std::vector<StepResult> results;

  std::string encoded() const {
    return std::string(reinterpret_cast<const char*>(&fields), sizeof fields)
        .append(reinterpret_cast<const char*>(results.data()), results.size() * sizeof(StepResult));
  }

  static CentreMessage decode(const std::string& bytes) {
    CentreMessage message;
    std::memcpy(&message.fields, bytes.data(), sizeof fields);
    message.results.resize((bytes.size() - sizeof fields) / sizeof(StepResult));
    std::copy(bytes.begin() + sizeof fields, bytes.end(),
              reinterpret_cast<char*>(message.results.data()));
    return message;
  }
};

}  // namespace halay

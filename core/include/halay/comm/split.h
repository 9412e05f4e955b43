#pragma once

#include <memory>

#include "halay/comm/communicator.h"

namespace halay {

/// Divides a group for model parallelism. Each block of `parts` consecutive ranks holds one model
/// between them, and works on the same samples. The group must outlive this object.
class Split {
 public:
  /// Throws InputError unless `parts` divides the group's size. Collective.
  Split(Communicator& whole, int parts);

  int parts() const { return holders_->size(); }
  int part() const { return holders_->rank(); }
  /// Returns the model-parallel group: the ranks that together hold this rank's model.
  Communicator& holders() const { return *holders_; }
  /// Returns the data-parallel group: the ranks that hold the same part as this rank.
  Communicator& replicas() const { return *replicas_; }

  /// Collective.
  void close();

 private:
  std::unique_ptr<Communicator> holders_;
  std::unique_ptr<Communicator> replicas_;
};

}  // namespace halay

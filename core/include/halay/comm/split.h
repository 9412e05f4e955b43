#pragma once

#include <memory>

#include "halay/comm/communicator.h"

namespace halay {

/// Divides a group for model parallelism. Each run of `parts` ranks holds one model between them,
/// and works on the same samples. The group outlives it.
class Split {
 public:
  /// Throws InputError unless `parts` divides the group's size. Collective.
  Split(Communicator& whole, int parts);

  int parts() const { return holders_->size(); }
  int part() const { return holders_->rank(); }
  /// The ranks that hold this rank's model.
  Communicator& holders() const { return *holders_; }
  /// The ranks that hold the same part as this one.
  Communicator& replicas() const { return *replicas_; }

  /// Collective.
  void close();

 private:
  std::unique_ptr<Communicator> holders_;
  std::unique_ptr<Communicator> replicas_;
};

}  // namespace halay

#pragma once

namespace halay::collectives {

/// A running part of a collective. No method blocks.
class Phase {
 public:
  virtual ~Phase() = default;

  /// Makes all the progress that is possible without waiting. Returns whether it made any.
  virtual bool advance() = 0;
  virtual bool finished() const = 0;
  /// Returns the rank that this phase is waiting for.
  virtual int awaited_peer() const = 0;
};

}  // namespace halay::collectives

#pragma once

namespace halay::collectives {

/// A part of a collective, once it has begun. It never blocks.
class Phase {
 public:
  virtual ~Phase() = default;

  /// Does all that can be done without waiting. Returns whether anything happened.
  virtual bool advance() = 0;
  virtual bool finished() const = 0;
  /// The rank that it is waiting for.
  virtual int awaited_peer() const = 0;
};

}  // namespace halay::collectives

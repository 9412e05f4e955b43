#pragma once

#include <stdexcept>
#include <string>

namespace halay {

/// The base of everything halay throws. Thrown as it is for a failure while running, such as a
/// failed write or a loss that is not finite.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// Whether every rank of the group threw this same error, so that the job can still be closed.
  bool on_every_rank() const { return on_every_rank_; }
  void mark_on_every_rank() { on_every_rank_ = true; }

 private:
  bool on_every_rank_ = false;
};

/// A flag, file or argument is wrong. The message names it and the cause.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A peer is lost or silent. The communicator is unusable afterwards.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

/// Ranks started collectives that differ. All of them throw this, no buffer was touched, and the
/// communicator stays usable.
class MismatchError : public Error {
 public:
  explicit MismatchError(const std::string& message) : Error(message) { mark_on_every_rank(); }
};

/// A device, or a library that drives it, failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace halay

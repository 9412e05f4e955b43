#pragma once

#include <stdexcept>
#include <string>

namespace halay {

/// The base class of everything that halay throws. halay throws it directly for a failure at run
/// time, such as a failed write or a loss that is not finite.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// Returns whether every rank of the group threw this same error, in which case the job can still
  /// be closed.
  bool on_every_rank() const { return on_every_rank_; }
  void mark_on_every_rank() { on_every_rank_ = true; }

 private:
  bool on_every_rank_ = false;
};

/// A flag, file or argument is wrong. The message says which one, and why.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A peer is lost or silent. The communicator is unusable afterwards.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

/// The ranks started different collectives. Every rank throws this error, no buffer was touched,
/// and the communicator stays usable.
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

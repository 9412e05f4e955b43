#pragma once

#include "halay/base/errors.h"

namespace halay {

/// Thrown on all ranks when the job has saved and stopped on request.
class Stopped : public Error {
 public:
  explicit Stopped(const std::string& message) : Error(message) { mark_on_every_rank(); }
};

}  // namespace halay

#pragma once

#include "halay/base/errors.h"

namespace halay {

/// Thrown on all ranks when the job has saved and stopped on request.
class Stopped : public Error {
 public:
  Stopped() : Error("stopped on a signal") { mark_on_every_rank(); }
};

}  // namespace halay

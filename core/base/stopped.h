#pragma once

#include "halay/base/errors.h"

namespace halay {

/// The job has saved and stopped because it was asked to. All ranks throw this.
class Stopped : public Error {
 public:
  Stopped() : Error("stopped on a signal") { mark_on_every_rank(); }
};

}  // namespace halay

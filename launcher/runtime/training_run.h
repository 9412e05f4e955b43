#pragma once

#include <memory>
#include <optional>

#include "halay/session.h"
#include "halay/train/callback.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Trains or resumes the run that the flags of `train` describe, and returns its last evaluation.
/// Throws Stopped if a signal has stopped it. Collective.
std::optional<EvalReport> run_training(const std::shared_ptr<Session>& session, const Flags& flags);

}  // namespace halay

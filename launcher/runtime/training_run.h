#pragma once

#include <memory>
#include <optional>

#include "core/data/readers/held_data.h"
#include "halay/session.h"
#include "halay/train/callback.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Trains or resumes the run that the flags of `train` describe, and returns its last evaluation.
/// `held`, if given, takes the place of --data. Throws Stopped if a signal has stopped the run. The
/// session stays open. Collective.
std::optional<EvalReport> run_training(const std::shared_ptr<Session>& session, const Flags& flags,
                                       const readers::HeldData* held = nullptr);

}  // namespace halay

#pragma once

#include <optional>

#include "core/train/timeline.h"
#include "halay/train/callback.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Writes the file of --timeline, if that flag is given. The flags and the group outlive it.
class TimelineCallback final : public Callback {
 public:
  TimelineCallback(const Flags& flags, Communicator& group) : flags_(flags), group_(group) {}

  void on_setup() override;

  void on_pause(std::int64_t /*step*/) override {
    if (timeline_) timeline_->flush();
  }

 private:
  const Flags& flags_;
  Communicator& group_;
  std::optional<Timeline> timeline_;
};

}  // namespace halay

#include "launcher/runtime/timeline_callback.h"

#include "halay/comm/agreement.h"
#include "launcher/runtime/output_paths.h"

namespace halay {

void TimelineCallback::on_setup() {
  require_same(group_, "--timeline", flags_.has("timeline") ? "it" : "no such flag");
  run_on_root(group_, [&] { refuse_harmful_output(flags_, "timeline"); });
  if (flags_.has("timeline")) timeline_.emplace(flags_.required_text("timeline"), group_);
}

}  // namespace halay

#include "core/train/stepper.h"

#include <cmath>

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {

void require_finite(const Score& score, std::string_view kind, std::int64_t step) {
  if (std::isfinite(score.loss_sum)) return;
  throw_on_every_rank(Error(
      fmt::format("training has diverged: the {} loss at step {} is not finite; try a lower rate",
                  kind, step)));
}

}  // namespace halay

#include "core/parallel/strategy.h"

#include "core/parallel/all_reduce.h"
#include "core/parallel/local_steps.h"
#include "halay/comm/agreement.h"

namespace halay {

std::unique_ptr<Strategy> make_strategy(const StrategyParts& parts) {
  if (parts.options.sync.every <= 0) return make_all_reduce(parts);
  if (parts.model.options().split != nullptr)
    throw_on_every_rank(InputError("ranks that take steps on their own cannot split a model"));
  return make_local_steps(parts);
}

}  // namespace halay

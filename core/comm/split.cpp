#include "halay/comm/split.h"

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {

Split::Split(Communicator& whole, int parts) {
  if (parts < 1 || whole.size() % parts != 0) {
    throw_on_every_rank(InputError(
        fmt::format("a model in {0} parts needs a multiple of {0} ranks, but the job has {1}",
                    parts, whole.size())));
  }
  holders_ = whole.split(whole.rank() / parts, 0);
  replicas_ = whole.split(whole.rank() % parts, 0);
}

void Split::close() {
  holders_->close();
  replicas_->close();
}

}  // namespace halay

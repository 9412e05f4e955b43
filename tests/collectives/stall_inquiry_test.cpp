#include "collectives/nccl/stall_inquiry.h"

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

TEST_CASE("a stall in NCCL is blamed on the GPU that is behind, and on no healthy one") {
  const int behind = GENERATE(-1, 0, 2);
  for (const std::string& message : gather_ranks(3, [&](Communicator& group) -> std::string {
         const std::int64_t reached = group.rank() == behind ? 6 : 7;
         return nccl::StallInquiry(group).explain("allreduce", Seconds(30), reached);
       })) {
    CHECK_THAT(message, mentions(behind < 0 ? "every rank has come to it"
                                            : "the GPU of rank " + std::to_string(behind)));
  }
}

}  // namespace
}  // namespace halay::test

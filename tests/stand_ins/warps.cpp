#include "tests/stand_ins/warps.h"

#include <ucontext.h>

#include <array>
#include <vector>

#include "tests/stand_ins/machine.h"

namespace halay::stand_in {
namespace {

constexpr std::size_t kStackBytes = 256 << 10;

/// Each warp has a stack of its own. Kernels run under the machine's lock, so one set serves all.
struct Warps {
  std::array<ucontext_t, 32> contexts{};
  std::array<std::vector<char>, 32> stacks;
  ucontext_t scheduler{};
  const std::function<void(int)>* body = nullptr;
  int running = 0;
  int finished = 0;
};

Warps& warps() {
  static Warps& instance = *new Warps;  // It is leaked, to outlive the modules' statics.
  return instance;
}

void run_one() {
  (*warps().body)(warps().running);
  ++warps().finished;
}

void prepare(ucontext_t& context, std::vector<char>& stack) {
  stack.resize(kStackBytes);
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  context.uc_link = &warps().scheduler;
  makecontext(&context, run_one, 0);
}

}  // namespace

void run_warps(int count, bool falling, const std::function<void(int)>& warp) {
  Warps& team = warps();
  team.body = &warp;
  team.finished = 0;
  for (int i = 0; i < count; ++i) prepare(team.contexts.at(i), team.stacks.at(i));
  while (team.finished == 0) {
    for (int i = 0; i < count; ++i) {
      team.running = falling ? count - 1 - i : i;
      swapcontext(&team.scheduler, &team.contexts.at(team.running));
    }
  }
  require(team.finished == count, "some warps of a team wait at a barrier that the others skip");
}

void wait_for_team() { swapcontext(&warps().contexts.at(warps().running), &warps().scheduler); }

}  // namespace halay::stand_in

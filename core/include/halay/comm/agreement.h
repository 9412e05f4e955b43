#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

// These small exchanges keep all ranks on the same code path. Every function here is collective. A
// `task` may run for longer than the communicator's timeout.
namespace halay {

/// Returns the root's `text` on every rank.
std::string broadcast_text(Communicator& group, std::string text, int root = 0);

/// Returns every rank's `text`, in rank order.
std::vector<std::string> allgather_text(Communicator& group, const std::string& text);

/// Returns every rank's `text` on rank 0, in rank order, and an empty vector on other ranks.
std::vector<std::string> gather_text(Communicator& group, std::string text);

/// Rank 0 gives one text for each rank, and each rank gets its own back.
std::string scatter_text(Communicator& group, const std::vector<std::string>& texts);

/// Runs `task` on every rank. The task must not communicate. If it throws on any rank, every rank
/// throws the lowest failing rank's error, marked `on_every_rank`. The message names that rank,
/// unless all ranks failed in the same way.
void run_together(Communicator& group, const std::function<void()>& task);

/// Runs `task` on rank 0 alone. If it throws, every rank throws that error.
void run_on_root(Communicator& group, const std::function<void()>& task);

/// Throws an InputError on every rank unless all give the same `value` for `what`.
void require_same(Communicator& group, std::string_view what, const std::string& value);

/// Logs one warning, on rank 0: that of the lowest rank whose `warning` is not empty.
void warn_once(Communicator& group, const std::string& warning);

/// Throws `error`, marked `on_every_rank`. Every rank must call this at the same point.
template <class SomeError>
[[noreturn]] void throw_on_every_rank(SomeError error) {
  error.mark_on_every_rank();
  throw std::move(error);
}

}  // namespace halay

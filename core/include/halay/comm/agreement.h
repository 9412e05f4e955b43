#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

// Small exchanges that keep all ranks on one path. Every function here is collective. A task may
// take longer than the timeout.
namespace halay {

/// Returns the root's `text` on every rank.
std::string broadcast_text(Communicator& group, std::string text, int root = 0);

/// Returns every rank's `text`, by rank.
std::vector<std::string> allgather_text(Communicator& group, const std::string& text);

/// Returns every rank's `text` on rank 0, by rank, and nothing elsewhere.
std::vector<std::string> gather_text(Communicator& group, std::string text);

/// Returns what rank 0's `texts`, one for each rank, have for this one.
std::string scatter_text(Communicator& group, const std::vector<std::string>& texts);

/// Runs `task`, which must not communicate, on every rank. If it throws anywhere, every rank
/// throws the lowest failing rank's error, marked `on_every_rank`. Unless all ranks failed alike,
/// the message says which rank it came from.
void run_together(Communicator& group, const std::function<void()>& task);

/// Runs `task` on rank 0 alone. If it throws, every rank throws that error.
void run_on_root(Communicator& group, const std::function<void()>& task);

/// Throws an InputError on every rank unless all give the same `value` for `what`.
void require_same(Communicator& group, std::string_view what, const std::string& value);

/// Rank 0 logs the lowest rank's `warning` that is not empty.
void warn_once(Communicator& group, const std::string& warning);

/// Throws `error` as one that every rank is throwing at this point.
template <class SomeError>
[[noreturn]] void throw_on_every_rank(SomeError error) {
  error.mark_on_every_rank();
  throw std::move(error);
}

}  // namespace halay

#include "halay/comm/agreement.h"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

// A task's outcome is a string. It is empty on success, and otherwise one of these letters followed
// by the error message.
constexpr char kBadInput = 'i';
constexpr char kFailure = 'f';

std::string outcome_of(Communicator& group, const std::function<void()>& task) {
  const Excuse excuse(group);
  try {
    task();
    return "";
  } catch (const InputError& error) {
    return kBadInput + std::string(error.what());
  } catch (const CommunicationError&) {
    throw;  // The communicator is unusable, so the ranks cannot share this error.
  } catch (const std::bad_alloc&) {
    return kFailure + std::string("out of memory");
  } catch (const std::exception& error) {
    return kFailure + std::string(error.what());
  }
}

[[noreturn]] void raise(const std::string& outcome, const std::string& origin) {
  const std::string message = origin + outcome.substr(1);
  if (outcome.front() == kBadInput) throw_on_every_rank(InputError(message));
  throw_on_every_rank(Error(message));
}

std::vector<std::string> cut(const std::string& all, const std::vector<std::int64_t>& lengths) {
  std::vector<std::string> texts;
  texts.reserve(lengths.size());
  std::size_t begin = 0;
  for (const std::int64_t length : lengths)
    texts.push_back(all.substr(std::exchange(begin, begin + length), length));
  return texts;
}

}  // namespace

std::string broadcast_text(Communicator& group, std::string text, int root) {
  std::array length{static_cast<std::int64_t>(text.size())};
  group.broadcast(view_of(length), root);
  text.resize(length[0]);
  group.broadcast(view_of(text), root);
  return text;
}

std::vector<std::string> allgather_text(Communicator& group, const std::string& text) {
  const std::vector<std::int64_t> lengths = group.gather_sizes({std::ssize(text)});
  std::string all;
  for (int rank = 0; rank < group.size(); ++rank)
    all += rank == group.rank() ? text : std::string(lengths[rank], '\0');
  if (!all.empty()) group.allgather(view_of(all), lengths);
  return cut(all, lengths);
}

std::vector<std::string> gather_text(Communicator& group, std::string text) {
  const std::vector<std::int64_t> lengths = group.gather_sizes({std::ssize(text)});
  std::vector<std::int64_t> sizes(lengths.size() * lengths.size());
  std::string joined;
  for (std::size_t rank = 0; rank < lengths.size(); ++rank) {
    sizes[rank * lengths.size()] = lengths[rank];
    if (group.rank() == 0) joined.append(lengths[rank], '\0');
  }
  group.alltoall(view_of(text), view_of(joined), std::move(sizes));
  return group.rank() == 0 ? cut(joined, lengths) : std::vector<std::string>();
}

std::string scatter_text(Communicator& group, const std::vector<std::string>& texts) {
  const std::size_t ranks = group.size();
  std::vector<std::int64_t> sizes(ranks);
  std::string joined;
  for (std::size_t rank = 0; group.rank() == 0 && rank < ranks; ++rank) {
    sizes[rank] = std::ssize(texts.at(rank));
    joined += texts[rank];
  }
  group.broadcast(view_of(sizes));
  std::string own(sizes[group.rank()], '\0');
  sizes.resize(ranks * ranks);
  group.alltoall(view_of(joined), view_of(own), std::move(sizes));
  return own;
}

void run_together(Communicator& group, const std::function<void()>& task) {
  const std::vector<std::string> outcomes = allgather_text(group, outcome_of(group, task));
  for (int rank = 0; rank < group.size(); ++rank) {
    const std::string& outcome = outcomes[rank];
    if (outcome.empty()) continue;
    const bool everywhere = std::count(outcomes.begin(), outcomes.end(), outcome) == group.size();
    raise(outcome, everywhere ? "" : fmt::format("rank {} on {}: ", rank, group.host_of(rank)));
  }
}

void run_on_root(Communicator& group, const std::function<void()>& task) {
  const std::string outcome =
      broadcast_text(group, group.rank() == 0 ? outcome_of(group, task) : "");
  if (!outcome.empty()) raise(outcome, "");
}

void warn_once(Communicator& group, const std::string& warning) {
  for (const std::string& text : allgather_text(group, warning)) {
    if (text.empty()) continue;
    if (group.rank() == 0) log::warning(text);
    return;
  }
}

void require_same(Communicator& group, std::string_view what, const std::string& value) {
  const std::vector<std::string> values = allgather_text(group, value);
  for (int rank = 1; rank < group.size(); ++rank) {
    if (values[rank] == values[0]) continue;
    throw_on_every_rank(InputError(
        fmt::format("ranks disagree on {}: rank 0 on {} has {}, but rank {} on {} has {}", what,
                    group.host_of(0), values[0], rank, group.host_of(rank), values[rank])));
  }
}

}  // namespace halay

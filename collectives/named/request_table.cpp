#include "collectives/named/request_table.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"

namespace halay::collectives {
namespace {

int first_of(const std::vector<SharedHeader>& headers) {
  const auto found = std::find_if(headers.begin(), headers.end(),
                                  [](const SharedHeader& header) { return header != nullptr; });
  return static_cast<int>(found - headers.begin());
}

}  // namespace

RequestTable::RequestTable(std::vector<std::string> ranks)
    : ranks_(std::move(ranks)), states_(ranks_.size(), State::kActive) {}

void RequestTable::enter(int rank, const SharedHeader& header) {
  switch (header->type) {
    case RequestHeader::Type::kOperation: {
      const auto [place, is_new] = open_.try_emplace(header->name);
      if (is_new) place->second = {entries_++, std::vector<SharedHeader>(ranks_.size())};
      place->second.headers[rank] = header;
      changed_.insert(header->name);
      break;
    }
    case RequestHeader::Type::kJoin:
      states_[rank] = State::kJoined;
      last_to_join_ = rank;
      states_have_changed_ = true;
      break;
    case RequestHeader::Type::kLeave:
      states_[rank] = State::kLeft;
      states_have_changed_ = true;
      break;
    case RequestHeader::Type::kGiveUp:
      open_.at(header->name).failure = header->signature;
      changed_.insert(header->name);
      break;
  }
}

RequestTable::Round RequestTable::decide() {
  if (std::exchange(states_have_changed_, false)) {
    for (const auto& [name, entry] : open_) changed_.insert(name);
  }
  std::map<std::int64_t, Decision> by_age;
  for (const std::string& name : std::exchange(changed_, {})) {
    const Entry& entry = open_.at(name);
    const bool complete = absent(entry, State::kActive).empty();
    if (!complete && entry.failure.empty() && absent(entry, State::kLeft).empty()) continue;
    const bool overdue = !complete && !entry.failure.empty();
    by_age[entry.order] = {name, entry.headers, overdue ? entry.failure : find_error(name, entry)};
    open_.erase(name);
  }

  Round round;
  for (auto& [order, decision] : by_age) round.decisions.push_back(std::move(decision));
  if (std::count(states_.begin(), states_.end(), State::kActive) == 0) {
    round.last_to_join = std::exchange(last_to_join_, -1);
    if (const auto left = std::find(states_.begin(), states_.end(), State::kLeft);
        left != states_.end())
      round.join_failure = ranks_[left - states_.begin()] + " has shut down without joining";
    std::replace(states_.begin(), states_.end(), State::kJoined, State::kActive);
  }
  return round;
}

bool RequestTable::all_have_left() const {
  return std::count(states_.begin(), states_.end(), State::kLeft) == std::ssize(states_);
}

int RequestTable::first_to_wait(const std::string& name) const {
  return first_of(open_.at(name).headers);
}

std::string RequestTable::describe_stall(const std::string& name) const {
  const std::vector<int> late = absent(open_.at(name), State::kActive);
  std::string text = fmt::format("{} has not submitted '{}'", ranks_[late.at(0)], name);
  if (late.size() > 1) text += fmt::format(" (nor have {} more)", late.size() - 1);
  for (const auto& [other, entry] : open_) {
    if (entry.headers[late[0]]) return fmt::format("{}; it waits for '{}'", text, other);
  }
  return text;
}

std::vector<int> RequestTable::absent(const Entry& entry, State state) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(states_); ++rank) {
    if (states_[rank] == state && !entry.headers[rank]) ranks.push_back(rank);
  }
  return ranks;
}

std::string RequestTable::find_error(const std::string& name, const Entry& entry) const {
  if (const std::vector<int> left = absent(entry, State::kLeft); !left.empty())
    return fmt::format("{} has shut down without submitting '{}'", ranks_[left[0]], name);

  const int first = first_of(entry.headers);
  const RequestHeader& reference = *entry.headers[first];
  for (int rank = first + 1; rank < std::ssize(ranks_); ++rank) {
    if (const SharedHeader& own = entry.headers[rank];
        own && own->signature != reference.signature) {
      return fmt::format("ranks disagree on '{}': {} has {}, but {} has {}", name, ranks_[first],
                         reference.signature, ranks_[rank], own->signature);
    }
  }

  const std::vector<int> joined = absent(entry, State::kJoined);
  if (joined.empty() || reference.kind == Collective::Kind::kAllreduce ||
      reference.kind == Collective::Kind::kBarrier)
    return "";
  return fmt::format("{} '{}' cannot run while {} has joined; only allreduce and barrier can",
                     name_of(reference.kind), name, ranks_[joined[0]]);
}

}  // namespace halay::collectives

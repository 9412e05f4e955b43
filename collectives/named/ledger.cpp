#include "collectives/named/ledger.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"

namespace halay::collectives {
namespace {

int first_of(const std::vector<SharedNotice>& notices) {
  const auto found = std::find_if(notices.begin(), notices.end(),
                                  [](const SharedNotice& notice) { return notice != nullptr; });
  return static_cast<int>(found - notices.begin());
}

}  // namespace

Ledger::Ledger(std::vector<std::string> ranks)
    : ranks_(std::move(ranks)), states_(ranks_.size(), State::kActive) {}

void Ledger::enter(int rank, const SharedNotice& notice) {
  switch (notice->type) {
    case Notice::Type::kOperation: {
      const auto [place, is_new] = open_.try_emplace(notice->name);
      if (is_new) place->second = {entries_++, std::vector<SharedNotice>(ranks_.size())};
      place->second.notices[rank] = notice;
      changed_.insert(notice->name);
      break;
    }
    case Notice::Type::kJoin:
      states_[rank] = State::kJoined;
      last_to_join_ = rank;
      states_have_changed_ = true;
      break;
    case Notice::Type::kLeave:
      states_[rank] = State::kLeft;
      states_have_changed_ = true;
      break;
    case Notice::Type::kGiveUp:
      open_.at(notice->name).failure = notice->terms;
      changed_.insert(notice->name);
      break;
  }
}

Ledger::Round Ledger::decide() {
  if (std::exchange(states_have_changed_, false)) {
    for (const auto& [name, entry] : open_) changed_.insert(name);
  }
  std::map<std::int64_t, Decision> by_age;
  for (const std::string& name : std::exchange(changed_, {})) {
    const Entry& entry = open_.at(name);
    const bool complete = absent(entry, State::kActive).empty();
    if (!complete && entry.failure.empty() && absent(entry, State::kLeft).empty()) continue;
    const bool overdue = !complete && !entry.failure.empty();
    by_age[entry.order] = {name, entry.notices,
                           overdue ? entry.failure : objection_to(name, entry)};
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

bool Ledger::all_have_left() const {
  return std::count(states_.begin(), states_.end(), State::kLeft) == std::ssize(states_);
}

int Ledger::first_to_wait(const std::string& name) const {
  return first_of(open_.at(name).notices);
}

std::string Ledger::holdup(const std::string& name) const {
  const std::vector<int> late = absent(open_.at(name), State::kActive);
  std::string text = fmt::format("{} has not submitted '{}'", ranks_[late.at(0)], name);
  if (late.size() > 1) text += fmt::format(" (nor have {} more)", late.size() - 1);
  for (const auto& [other, entry] : open_) {
    if (entry.notices[late[0]]) return fmt::format("{}; it waits for '{}'", text, other);
  }
  return text;
}

std::vector<int> Ledger::absent(const Entry& entry, State state) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(states_); ++rank) {
    if (states_[rank] == state && !entry.notices[rank]) ranks.push_back(rank);
  }
  return ranks;
}

std::string Ledger::objection_to(const std::string& name, const Entry& entry) const {
  if (const std::vector<int> left = absent(entry, State::kLeft); !left.empty())
    return fmt::format("{} has shut down without submitting '{}'", ranks_[left[0]], name);

  const int first = first_of(entry.notices);
  const Notice& model = *entry.notices[first];
  for (int rank = first + 1; rank < std::ssize(ranks_); ++rank) {
    if (const SharedNotice& own = entry.notices[rank]; own && own->terms != model.terms) {
      return fmt::format("ranks disagree on '{}': {} has {}, but {} has {}", name, ranks_[first],
                         model.terms, ranks_[rank], own->terms);
    }
  }

  const std::vector<int> joined = absent(entry, State::kJoined);
  if (joined.empty() || model.kind == Collective::Kind::kAllreduce ||
      model.kind == Collective::Kind::kBarrier)
    return "";
  return fmt::format("{} '{}' cannot run while {} has joined; only allreduce and barrier can",
                     name_of(model.kind), name, ranks_[joined[0]]);
}

}  // namespace halay::collectives

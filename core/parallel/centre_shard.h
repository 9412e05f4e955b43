#pragma once

#include <list>
#include <map>
#include <span>
#include <vector>

#include "core/comm/messages.h"
#include "halay/base/range.h"

namespace halay {

/// One rank's part of the centre. It applies the ranks' commits in the order of their numbers, and
/// answers each with its values just after that commit. Only one thread at a time may use it.
class CentreShard {
 public:
  struct Commit {
    std::int64_t number = 0;
    /// A commit holds changes of the trained weights, which are multiplied by this.
    float factor = 0;
    /// It holds batch norm's statistics as they are. The centre's move this fraction towards them,
    /// since a sum of changes could make a variance negative.
    float blend = 0;
  };

  /// A commit's values travel as the message with the first of these numbers, and the answer as
  /// that with the second.
  static std::int64_t push_number(const Commit& commit) { return 2 * commit.number; }
  static std::int64_t pull_number(const Commit& commit) { return 2 * commit.number + 1; }

  /// `messages` outlives this object, and is null for a single rank.
  explicit CentreShard(Messages* messages) : messages_(messages) {}

  /// Starts again from `values`, of which the first `trained` are weights, and from commit 1.
  void reset(std::span<const float> values, std::int64_t trained);

  /// Starts to receive another rank's commit.
  void expect(int rank, const Commit& commit);
  /// Queues this rank's own commit. The answer replaces `values`.
  void add_own(std::span<float> values, const Commit& commit);

  /// Returns whether anything has moved.
  bool advance();

  std::int64_t applied() const { return applied_; }
  bool is_idle() const { return waiting_.empty() && answering_.empty(); }
  std::span<const float> values() const { return values_; }

 private:
  struct Entry {
    Commit commit;
    /// This is -1 for this rank's own commit.
    int rank = -1;
    std::span<float> values;
    std::vector<float> buffer;
    std::optional<Messages::Ticket> transfer;
  };

  void apply(const Entry& entry);

  Messages* messages_;
  std::vector<float> values_;
  std::int64_t trained_ = 0;
  std::int64_t applied_ = 0;
  std::map<std::int64_t, Entry> waiting_;
  std::list<Entry> answering_;
  std::vector<std::vector<float>> spare_buffers_;
};

}  // namespace halay

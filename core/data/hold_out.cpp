#include "core/data/hold_out.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/base/checksum.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/sample_values.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using Keys = std::vector<std::uint64_t>;

/// Gives each sample a uniformly distributed key. Duplicates get the same key, and so the same
/// split. A sample that makes up over a fiftieth of the data, as in a table of a few categories, is
/// an exception: training must see it, so each of its repeats gets a key of its own.
Keys keys_of(std::span<const std::uint64_t> digests) {
  constexpr std::int64_t kCommonShare = 50;
  constexpr std::int64_t kCommonCount = 5;
  const std::int64_t most_copies = std::max(std::ssize(digests) / kCommonShare, kCommonCount);
  Keys keys(digests.begin(), digests.end());
  std::sort(keys.begin(), keys.end());
  std::unordered_map<std::uint64_t, std::uint64_t> repeats_seen;
  for (std::int64_t place = most_copies; place < std::ssize(keys); ++place) {
    if (keys[place] == keys[place - most_copies]) repeats_seen[keys[place]] = 0;
  }
  for (std::size_t row = 0; row < keys.size(); ++row) {
    const auto common = repeats_seen.find(digests[row]);
    keys[row] = Random(digests[row], RandomPurpose::kHoldOut)
                    .bits(common == repeats_seen.end() ? 0 : common->second++);
  }
  return keys;
}

/// Returns the sorted keys of each class's samples.
std::map<double, Keys> keys_by_class(const Keys& keys, std::span<const double> classes,
                                     const Rows& rows) {
  std::map<double, Keys> by_class;
  for (const std::int64_t row : rows)
    by_class[classes.empty() ? 0 : classes[row]].push_back(keys[row]);
  for (auto& entry : by_class) std::sort(entry.second.begin(), entry.second.end());
  return by_class;
}

std::int64_t copies_of(std::uint64_t key, const Keys& sorted) {
  const auto [first, last] = std::equal_range(sorted.begin(), sorted.end(), key);
  return last - first;
}

/// Decides which keys are held out, and collects the exceptions that small classes need.
class HoldOutChooser {
 public:
  explicit HoldOutChooser(const HoldOut& rule)
      : share_(rule.share),
        always_(rule.always.begin(), rule.always.end()),
        never_(rule.never.begin(), rule.never.end()),
        trained_(never_) {}

  bool is_held(std::uint64_t key) const {
    return always_.contains(key) ||
           (static_cast<double>(key) * 0x1p-64 < share_ && !never_.contains(key));
  }

  /// Gives samples back to a class that would lose most of them.
  void leave_enough(const Keys& of_class) {
    if (of_class.front() == of_class.back()) never_.insert(of_class.front());
    std::int64_t held = count_held(of_class);
    for (auto key = of_class.rbegin(); key != of_class.rend() && held > spare(of_class); ++key) {
      if (!is_held(*key) || always_.contains(*key)) continue;
      never_.insert(*key);
      held -= copies_of(*key, of_class);
    }
  }

  /// Takes a sample from a class that has none held out. If it can spare none, they all stay in
  /// training when it grows.
  void take_one(const Keys& of_class) {
    if (count_held(of_class) > 0) return;
    const auto key = std::find_if(of_class.begin(), of_class.end(), [&](std::uint64_t each) {
      return !trained_.contains(each) && copies_of(each, of_class) <= spare(of_class);
    });
    if (key != of_class.end()) {
      always_.insert(*key);
      never_.erase(*key);
    } else {
      never_.insert(of_class.begin(), of_class.end());
    }
  }

  /// Pins a small class's held-out samples, so that `leave_enough` gives others back if it grows.
  void keep_held(const Keys& of_class) {
    constexpr std::size_t kSmallClass = 20;
    if (of_class.size() > kSmallClass) return;
    for (const std::uint64_t key : of_class) {
      if (is_held(key)) always_.insert(key);
    }
  }

  void save(HoldOut& rule) const {
    rule.always.assign(always_.begin(), always_.end());
    rule.never.assign(never_.begin(), never_.end());
  }

 private:
  std::int64_t count_held(const Keys& keys) const {
    return std::count_if(keys.begin(), keys.end(), [&](std::uint64_t key) { return is_held(key); });
  }

  /// Returns the most samples that a class may lose, which is halfway between the share and all.
  std::int64_t spare(const Keys& of_class) const {
    return static_cast<std::int64_t>(static_cast<double>(of_class.size()) * (1 + share_) / 2);
  }

  double share_;
  std::set<std::uint64_t> always_;
  std::set<std::uint64_t> never_;
  /// The keys in `never_` that earlier weights were trained on.
  std::set<std::uint64_t> trained_;
};

}  // namespace

Rows all_rows(std::int64_t count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<std::uint64_t> digests_of(const Dataset& samples) {
  const std::vector<TensorSpec> specs = samples.tensors();
  const SampleBuffer buffer(specs);
  std::vector<std::uint64_t> digests(samples.size());
  for (std::int64_t row = 0; row < samples.size(); ++row) {
    samples.read_tensors(row, buffer.views());
    Checksum checksum;
    for (std::size_t i = 0; i < specs.size(); ++i) {
      if (specs[i].name != TensorSpec::kTarget && specs[i].name != TensorSpec::kWeight)
        checksum.add(buffer.views()[i].as<const std::byte>());
    }
    digests[row] = checksum.value();
  }
  return digests;
}

std::string identity_of(std::span<const std::uint64_t> digests) {
  return fmt::format("{} with sum {:016x}", counted(std::ssize(digests), "sample"),
                     std::accumulate(digests.begin(), digests.end(), std::uint64_t{0}));
}

RowSplit hold_out(std::span<const std::uint64_t> digests, std::span<const double> classes,
                  HoldOut& rule) {
  const Keys keys = keys_of(digests);
  const std::map<double, Keys> by_class = keys_by_class(keys, classes, all_rows(std::ssize(keys)));
  HoldOutChooser chooser(rule);
  for (const auto& entry : by_class) chooser.leave_enough(entry.second);
  for (const auto& entry : by_class) chooser.take_one(entry.second);
  for (const auto& entry : by_class) chooser.keep_held(entry.second);
  chooser.save(rule);
  RowSplit split;
  for (std::int64_t row = 0; row < std::ssize(keys); ++row)
    (chooser.is_held(keys[row]) ? split.validation : split.train).push_back(row);
  return split;
}

RowSplit fold_by_content(const Rows& rows, std::span<const std::uint64_t> digests,
                         std::span<const double> classes, std::int64_t folds, std::int64_t fold) {
  const Keys keys = keys_of(digests);
  std::unordered_map<std::uint64_t, std::int64_t> part_of;
  for (const auto& entry : keys_by_class(keys, classes, rows)) {
    for (const std::uint64_t key : entry.second) part_of.emplace(key, std::ssize(part_of) % folds);
  }
  RowSplit split;
  for (const std::int64_t row : rows)
    (part_of[keys[row]] == fold ? split.validation : split.train).push_back(row);
  if (std::ssize(part_of) < folds) split.validation.clear();
  return split;
}

RowSplit hold_out_end(std::int64_t count, double share) {
  // The margin keeps a tenth of 30 from being 2.999.
  const auto held = std::max<std::int64_t>(
      static_cast<std::int64_t>(static_cast<double>(count) * share + 1e-6), count > 1 ? 1 : 0);
  const Rows rows = all_rows(count);
  return {{rows.begin(), rows.end() - held}, {rows.end() - held, rows.end()}};
}

DataSplits hold_out_tenth(const DatasetPointer& all, bool shuffle) {
  std::vector<double> classes(all->classes() > 0 && shuffle ? all->size() : 0);
  for (std::int64_t row = 0; row < std::ssize(classes); ++row) classes[row] = all->label_of(row);
  HoldOut rule{.share = 0.1};
  const RowSplit rows =
      shuffle ? hold_out(digests_of(*all), classes, rule) : hold_out_end(all->size(), rule.share);
  if (rows.validation.empty()) throw InputError("the data has too few samples to hold any out");
  const DatasetPointer held = subset(all, rows.validation);
  return {.train = subset(all, rows.train), .test = held, .held_out = true, .validation = held};
}

}  // namespace halay

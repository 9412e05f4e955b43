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

/// Returns the digests that make up over a fiftieth of the data. The algorithm of Misra and Gries
/// finds all candidates with 50 counters.
std::set<std::uint64_t> common_digests(std::span<const std::uint64_t> digests) {
  constexpr std::int64_t kCommonShare = 50;
  constexpr std::int64_t kCommonCount = 5;
  std::unordered_map<std::uint64_t, std::int64_t> counts;
  for (const std::uint64_t digest : digests) {
    ++counts[digest];
    if (std::ssize(counts) <= kCommonShare) continue;
    for (auto entry = counts.begin(); entry != counts.end();)
      entry = --entry->second == 0 ? counts.erase(entry) : std::next(entry);
  }
  for (auto& entry : counts) entry.second = 0;
  std::set<std::uint64_t> common;
  const std::int64_t most_copies = std::max(std::ssize(digests) / kCommonShare, kCommonCount);
  for (const std::uint64_t digest : digests) {
    if (const auto found = counts.find(digest);
        found != counts.end() && ++found->second > most_copies)
      common.insert(digest);
  }
  return common;
}

/// Gives each sample a uniformly distributed key. Duplicates get the same key, and so the same
/// split. A common sample, as in a table of a few categories, is an exception: training must see
/// it, so each of its repeats gets a key of its own. The keys are computed anew in each pass, since
/// storing them would take every rank 8 bytes a sample.
class SampleKeys {
 public:
  SampleKeys(std::span<const std::uint64_t> digests, std::span<const double> classes)
      : digests_(digests), classes_(classes), common_(common_digests(digests)) {}

  /// Calls `visit(row, class, key)` for each sample.
  template <class Visit>
  void for_each(const Visit& visit) const {
    std::map<std::uint64_t, std::uint64_t> repeats_seen;
    for (std::int64_t row = 0; row < std::ssize(digests_); ++row) {
      const std::uint64_t digest = digests_[row];
      visit(row, classes_.empty() ? 0 : classes_[row],
            Random(digest, RandomPurpose::kHoldOut)
                .bits(common_.contains(digest) ? repeats_seen[digest]++ : 0));
    }
  }

  /// Returns the sorted keys of each class, of the samples that `is_wanted(row, class)` accepts.
  template <class IsWanted>
  std::map<double, Keys> by_class(const IsWanted& is_wanted) const {
    std::map<double, Keys> found;
    for_each([&](std::int64_t row, double label, std::uint64_t key) {
      if (is_wanted(row, label)) found[label].push_back(key);
    });
    for (auto& entry : found) std::sort(entry.second.begin(), entry.second.end());
    return found;
  }

 private:
  std::span<const std::uint64_t> digests_;
  std::span<const double> classes_;
  std::set<std::uint64_t> common_;
};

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

  /// Returns the keys of the classes that may need an exception. The three functions below would do
  /// nothing for any other.
  std::map<double, Keys> unusual_classes(const SampleKeys& keys) const {
    struct Count {
      std::size_t all = 0;
      std::int64_t held = 0;
    };
    std::map<double, Count> counts;
    keys.for_each([&](std::int64_t /*row*/, double label, std::uint64_t key) {
      Count& count = counts[label];
      count = {count.all + 1, count.held + (is_held(key) ? 1 : 0)};
    });
    std::erase_if(counts, [&](const auto& entry) {
      const Count& count = entry.second;
      return count.all > kSmallClass && count.held > 0 && count.held <= spare(count.all);
    });
    if (counts.empty()) return {};
    return keys.by_class(
        [&](std::int64_t /*row*/, double label) { return counts.contains(label); });
  }

  /// Gives samples back to a class that would lose most of them.
  void leave_enough(const Keys& of_class) {
    if (of_class.front() == of_class.back()) never_.insert(of_class.front());
    std::int64_t held = count_held(of_class);
    for (auto key = of_class.rbegin(); key != of_class.rend() && held > spare(of_class.size());
         ++key) {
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
      return !trained_.contains(each) && copies_of(each, of_class) <= spare(of_class.size());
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
  static constexpr std::size_t kSmallClass = 20;

  std::int64_t count_held(const Keys& keys) const {
    return std::count_if(keys.begin(), keys.end(), [&](std::uint64_t key) { return is_held(key); });
  }

  /// Returns the most samples that a class may lose, which is halfway between the share and all.
  std::int64_t spare(std::size_t samples) const {
    return static_cast<std::int64_t>(static_cast<double>(samples) * (1 + share_) / 2);
  }

  double share_;
  std::set<std::uint64_t> always_;
  std::set<std::uint64_t> never_;
  /// The keys in `never_` that earlier weights were trained on.
  std::set<std::uint64_t> trained_;
};

}  // namespace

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
  const SampleKeys keys(digests, classes);
  HoldOutChooser chooser(rule);
  for (const auto& entry : chooser.unusual_classes(keys)) chooser.leave_enough(entry.second);
  // A duplicate that one class has got back may have been the only one held out of another.
  const std::map<double, Keys> by_class = chooser.unusual_classes(keys);
  for (const auto& entry : by_class) chooser.take_one(entry.second);
  for (const auto& entry : by_class) chooser.keep_held(entry.second);
  chooser.save(rule);
  RowSplit split;
  keys.for_each([&](std::int64_t row, double /*label*/, std::uint64_t key) {
    (chooser.is_held(key) ? split.validation : split.train).push_back(row);
  });
  return split;
}

RowSplit fold_by_content(const Rows& rows, std::span<const std::uint64_t> digests,
                         std::span<const double> classes, std::int64_t folds, std::int64_t fold) {
  const SampleKeys keys(digests, classes);
  std::unordered_map<std::uint64_t, std::int64_t> part_of;
  for (const auto& entry :
       keys.by_class([&](std::int64_t row, double /*label*/) { return rows.contains(row); })) {
    for (const std::uint64_t key : entry.second) part_of.emplace(key, std::ssize(part_of) % folds);
  }
  RowSplit split;
  keys.for_each([&](std::int64_t row, double /*label*/, std::uint64_t key) {
    if (rows.contains(row)) (part_of[key] == fold ? split.validation : split.train).push_back(row);
  });
  if (std::ssize(part_of) < folds) split.validation = {};
  return split;
}

RowSplit hold_out_end(std::int64_t count, double share) {
  // The margin keeps a tenth of 30 from being 2.999.
  const auto held = std::max<std::int64_t>(
      static_cast<std::int64_t>(static_cast<double>(count) * share + 1e-6), count > 1 ? 1 : 0);
  return {all_rows(count - held), Rows(Range{count - held, count})};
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

#include <algorithm>
#include <bit>
#include <deque>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/data/tokenizer/encode_stream.h"
#include "core/data/tokens/corpus.h"
#include "core/data/tokens/token_files.h"

namespace halay::tokens {
namespace {

constexpr std::int64_t kUsualWindow = 1024;
constexpr std::int64_t kMostIds = 1 << 22;
/// Up to this many ids of token files are all checked at the start. Of more, only some blocks are.
constexpr std::int64_t kMostScannedIds = 1 << 26;
constexpr std::int64_t kProbes = 256;
constexpr std::int64_t kBlockIds = 1 << 13;

/// Fills ids from a place on, and refuses those that are not below a size of vocabulary.
using ReadIds = std::function<void(std::int64_t, std::span<std::int32_t>, std::int64_t)>;

struct Sequence {
  Path origin;
  std::int64_t size = 0;
  ReadIds read;
};

/// Sample i of a stretch is its tokens from i x window on, and its targets are the same, one later.
class Windows final : public TensorDataset {
 public:
  Windows(Sequence sequence, std::string content, std::vector<Range> stretches,
          const Schema& schema)
      : sequence_(std::move(sequence)),
        content_(std::move(content)),
        stretches_(std::move(stretches)),
        window_(schema.sample[0]),
        vocabulary_(schema.classes) {}

  std::int64_t size() const override {
    std::int64_t samples = 0;
    for (const Range& stretch : stretches_) samples += samples_in(stretch);
    return samples;
  }

  std::vector<TensorSpec> tensors() const override {
    return {{TensorSpec::kInput, {window_}, DataType::kInt32, vocabulary_},
            {TensorSpec::kTarget, {window_}, DataType::kInt32, vocabulary_}};
  }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    auto stretch = stretches_.begin();
    for (; index >= samples_in(*stretch); ++stretch) index -= samples_in(*stretch);
    std::vector<std::int32_t> ids(window_ + 1);
    sequence_.read(stretch->begin + index * window_, ids, vocabulary_);
    std::copy_n(ids.begin(), window_, sample[0].as<std::int32_t>().begin());
    std::copy_n(ids.begin() + 1, window_, sample[1].as<std::int32_t>().begin());
  }

  std::string fingerprint() const override {
    return fmt::format("{} of {}, from token {} on of {}", counted(size(), "window"), window_,
                       stretches_[0].begin, content_);
  }

 private:
  std::int64_t samples_in(Range stretch) const {
    return std::max<std::int64_t>(stretch.size() - 1, 0) / window_;
  }

  Sequence sequence_;
  std::string content_;
  std::vector<Range> stretches_;
  std::int64_t window_;
  std::int64_t vocabulary_;
};

class SequenceCorpus final : public Corpus {
 public:
  SequenceCorpus(Sequence sequence, std::int64_t vocabulary, bool scans_all)
      : sequence_(std::move(sequence)), scans_all_(scans_all) {
    const std::int64_t blocks = divide_up(size(), kBlockIds);
    const std::int64_t probes = scans_all ? blocks : kProbes;
    Checksum content;
    std::vector<std::int32_t> ids;
    for (std::int64_t probe = 0; probe < probes; ++probe) {
      const std::int64_t first =
          scans_all ? probe * kBlockIds : probe * (size() - kBlockIds) / (probes - 1);
      ids.resize(std::min(kBlockIds, size() - first));
      sequence_.read(first, ids, vocabulary > 0 ? vocabulary : kMostIds);
      content.add(std::as_bytes(std::span(ids)));
      for (const std::int32_t id : ids) highest_id_ = std::max(highest_id_, id);
    }
    content_ = fmt::format("{} with checksum {}", counted(size(), "token"), content.text());
  }

  std::string fingerprint() const override { return content_; }

  std::int64_t vocabulary_needed() const override {
    if (scans_all_) return highest_id_ + 1;
    // The blocks that were not read may hold rare ids, such as special tokens at the end.
    constexpr std::int64_t kSpareIds = 256;
    const std::int64_t power = std::bit_ceil(static_cast<std::uint32_t>(highest_id_) + 1);
    return std::clamp(power, kSpareIds, round_up(highest_id_ + 1 + kSpareIds, kSpareIds));
  }

  std::int64_t wanted_window() const override { return kUsualWindow; }

  std::int64_t longest_window(double share) const override {
    if (share == 0) return size() - 1;
    return std::min(kept(share), size() - kept(std::max(share, 0.1))) - 1;
  }

  DatasetPointer samples(const Schema& schema) const override {
    if (DatasetPointer all = windows({{0, size()}}, schema)) return all;
    reject_file(sequence_.origin,
                fmt::format("has {}, too few for a window of {} and its last target",
                            counted(size(), "token"), schema.sample[0]));
  }

  Parts hold_out(Schema& schema) const override {
    const std::int64_t end = end_of_training(schema);
    return {windows({{0, end}}, schema), windows({{end, size()}}, schema)};
  }

  Parts fold(const Schema& schema, std::int64_t folds, std::int64_t fold) const override {
    const std::int64_t end = end_of_training(schema);
    const Range part = share_of(end, folds, fold);
    return {windows({{0, part.begin}, {part.end, end}}, schema), windows({part}, schema)};
  }

 private:
  std::int64_t size() const { return sequence_.size; }

  std::int64_t kept(double share) const {
    return static_cast<std::int64_t>(static_cast<double>(size()) * (1 - share));
  }

  /// At least one window is held out, unless that would leave none.
  std::int64_t end_of_training(const Schema& schema) const {
    const std::int64_t least = schema.sample[0] + 1;
    if (schema.hold_out.share == 0 || size() < 2 * least) return size();
    return std::clamp(kept(schema.hold_out.share), least, size() - least);
  }

  DatasetPointer windows(std::vector<Range> stretches, const Schema& schema) const {
    const auto data = std::make_shared<Windows>(sequence_, content_, std::move(stretches), schema);
    return data->size() > 0 ? data : nullptr;
  }

  Sequence sequence_;
  bool scans_all_;
  std::string content_;
  std::int32_t highest_id_ = 0;
};

Sequence tokenized(const SplitFiles& files, const Vocabulary& vocabulary,
                   const std::string& encoding, int threads) {
  // Unlike a vector, a deque never holds two copies while it grows.
  const auto ids = std::make_shared<std::deque<std::int32_t>>();
  const std::vector<std::int32_t>& end_ids = vocabulary.format.end_ids;
  const auto take = [&](std::span<const std::int32_t> some) {
    constexpr std::size_t kIdsBetweenChecks = 1 << 22;
    if ((ids->size() + some.size()) / kIdsBetweenChecks > ids->size() / kIdsBetweenChecks)
      require_memory_for_ids(files.origin);
    ids->insert(ids->end(), some.begin(), some.end());
  };
  for (const Path& path : files.paths) {
    if (!ids->empty() && !end_ids.empty()) ids->push_back(end_ids[0]);
    TextStream text(path, encoding);
    encode_stream(text, *vocabulary.tokenizer, vocabulary.size, threads, take);
    if (files.paths.size() == 1 && ids->empty()) reject_file(path, "is empty");
  }
  return {files.origin, std::ssize(*ids),
          [ids](std::int64_t first, std::span<std::int32_t> some, std::int64_t /*vocabulary*/) {
            const auto begin = ids->cbegin() + first;
            std::copy(begin, begin + std::ssize(some), some.begin());
          }};
}

}  // namespace

void require_memory_for_ids(const Path& origin, std::int64_t bytes) {
  constexpr std::int64_t kReserveBytes = 64 << 20;
  if (free_memory_bytes() > bytes + kReserveBytes) return;
  reject_file(origin, fmt::format("is too large for this rank's memory, of which {} MiB are free; "
                                  "`halay tokenize` makes a token file, which takes none",
                                  free_memory_bytes() >> 20));
}

CorpusPointer read_sequence(const SplitFiles& files, const Vocabulary& vocabulary,
                            const std::string& encoding, int threads) {
  if (files.form == Form::kText) {
    return std::make_shared<SequenceCorpus>(tokenized(files, vocabulary, encoding, threads),
                                            vocabulary.size, true);
  }
  const auto ids = std::make_shared<const TokenFiles>(files.paths);
  Sequence sequence{files.paths.size() == 1 ? files.paths[0] : files.origin, ids->size(),
                    [ids](std::int64_t first, std::span<std::int32_t> some, std::int64_t size) {
                      ids->read(first, some, size);
                    }};
  return std::make_shared<SequenceCorpus>(std::move(sequence), vocabulary.size,
                                          ids->size() <= kMostScannedIds);
}

}  // namespace halay::tokens

#include "core/data/readers/shard_images.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>
#include <set>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/readers/archive.h"
#include "core/data/readers/sample_index.h"
#include "core/data/split_names.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// kCounts has an entry for each shard, and the others one for each image.
enum Column : std::uint8_t { kCounts, kPlaces, kDigests, kLabels, kTraits, kColumns };

struct Place {
  std::int64_t offset;
  std::int32_t bytes;
  /// The size of the header before it, which has its name.
  std::int32_t header_bytes;
};

std::string read_bytes(const File& file, Range range) {
  std::string bytes(range.size(), '\0');
  file.read_at(range.begin, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

class ShardScan {
 public:
  ShardScan(const Path& shard, SampleIndex::Part& part)
      : shard_(shard), file_(File::open_to_read(shard)), part_(part) {}

  void run() {
    if (!list_tar(shard_, [&](const TarMember& member) { add(member); }))
      reject_file(shard_,
                  "is not a plain tar archive, so its samples cannot be read in any order; unpack "
                  "it to a .tar");
    end_sample();
    part_.add(kCounts, count_);
  }

 private:
  void add(const TarMember& member) {
    const std::string key =
        member.path.substr(0, member.path.find('.', member.path.rfind('/') + 1));
    if (key != key_) {
      end_sample();
      refuse_several_splits(key);
    }
    key_ = key;
    if (is_label_member(member.path)) labels_.push_back(label_in(member));
    if (!is_image_member(member.path)) return;
    if (member.bytes.end - member.header > kLargestImageBytes)
      reject_file(shard_ / member.path, "is over the limit of 1 GiB");
    part_.add(kPlaces, Place{member.bytes.begin, static_cast<std::int32_t>(member.bytes.size()),
                             static_cast<std::int32_t>(member.bytes.begin - member.header)});
    part_.add(kDigests, digest_of_image(file_, member.bytes));
    part_.add(kTraits, traits_of(member));
    ++images_;
  }

  /// Such a shard would have its test samples trained on.
  void refuse_several_splits(const std::string& key) {
    if (const Role role = role_in(Path(key).parent_path()); role != Role::kUnnamed)
      roles_.insert(role);
    if (roles_.size() > 1 && roles_.contains(Role::kTrain))
      reject_file(shard_, "has folders of several splits; pack each split into shards of its own");
  }

  double label_in(const TarMember& member) const {
    constexpr std::int64_t kLongest = 64;
    const std::string text =
        read_bytes(file_, member.bytes.overlap({0, member.bytes.begin + kLongest}));
    const std::optional<double> label = number_in_name(std::string(trimmed(text)));
    if (!label)
      reject_file(shard_ / member.path,
                  fmt::format("holds {}, not a class number", quoted_start(text)));
    return *label;
  }

  /// A JPEG can only show that the set has colour, so after one has, the others are not decoded.
  ImageTraits traits_of(const TarMember& member) {
    if (has_colour_ && !lower_case(member.path).ends_with(".png")) return {.has_colour = true};
    const std::string bytes = read_bytes(file_, member.bytes);
    try {
      const ImageTraits traits = inspect_image(bytes);
      has_colour_ = has_colour_ || traits.has_colour;
      return traits;
    } catch (const InputError& error) {
      reject_file(shard_ / member.path, error.what());
    }
  }

  void end_sample() {
    if (images_ == 0 && !labels_.empty())
      reject_file(shard_ / key_,
                  "has a label, but no .jpg or .png file next to it; pack a sample's files "
                  "together, as tar --sort=name does");
    const double label = images_ == 1 && labels_.size() == 1 ? labels_[0] : NAN;
    for (; images_ > 0; --images_, ++count_) part_.add(kLabels, label);
    labels_.clear();
  }

  const Path& shard_;
  File file_;
  SampleIndex::Part& part_;
  std::int64_t count_ = 0;
  bool has_colour_ = false;
  std::set<Role> roles_;
  /// These describe the current sample.
  std::string key_;
  std::int64_t images_ = 0;
  std::vector<double> labels_;
};

/// Keeps shards open, since opening is what a cluster's file system does worst.
class OpenShards {
 public:
  explicit OpenShards(std::vector<Path> paths) : paths_(std::move(paths)), files_(paths_.size()) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    // Three splits may be open at once, and MPI needs descriptors too.
    room_ = limit.rlim_cur / 6;
  }

  const Path& path(std::size_t shard) const { return paths_[shard]; }

  std::string read(std::size_t shard, Range range) const {
    std::unique_lock lock(mutex_);
    std::shared_ptr<const File> file = files_[shard];
    if (!file) {
      file = std::make_shared<File>(File::open_to_read(paths_[shard]));
      file->expect_random_reads();
      // All shards are equally likely to be read next, so closing one for another gains nothing.
      if (room_ > 0) --room_, files_[shard] = file;
    }
    lock.unlock();
    return read_bytes(*file, range);
  }

 private:
  std::vector<Path> paths_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const File>> files_;
  mutable rlim_t room_ = 0;
};

class ShardImages final : public ImageFiles {
 public:
  ShardImages(const std::vector<Path>& shards, Path folder, const SampleIndex& index)
      : shards_(shards),
        folder_(std::move(folder)),
        places_(index.column<Place>(kPlaces)),
        digests_(index.column<std::uint64_t>(kDigests)),
        traits_(index.column<ImageTraits>(kTraits)) {
    for (const std::int64_t count : index.column<std::int64_t>(kCounts))
      ends_.push_back(count + (ends_.empty() ? 0 : ends_.back()));
  }

  std::int64_t size() const override { return std::ssize(places_); }
  Path root() const override { return folder_; }
  bool has_index() const override { return true; }
  std::string fingerprint() const override {
    return Checksum().add(std::as_bytes(std::span(digests_))).text();
  }
  Digests digests(const Workers& /*workers*/) const override { return digests_; }

  std::string name_of(std::int64_t index) const override {
    const Place& place = places_[index];
    const std::string header =
        shards_.read(shard_of(index), {place.offset - place.header_bytes, place.offset});
    const Path member = path_in_tar_header(std::as_bytes(std::span(header)));
    return (shards_.path(shard_of(index)).lexically_relative(folder_) / member.relative_path())
        .lexically_normal();
  }

  std::string bytes_of(std::int64_t index) const override {
    const Place& place = places_[index];
    return shards_.read(shard_of(index), {place.offset, place.offset + place.bytes});
  }

  void inspect(const Rows& rows, bool /*is_coloured*/, const Workers& /*workers*/,
               const std::function<void(const ImageTraits&)>& visit) const override {
    for (const std::int64_t row : rows) visit(traits_[row]);
  }

 private:
  std::size_t shard_of(std::int64_t index) const {
    return std::upper_bound(ends_.begin(), ends_.end(), index) - ends_.begin();
  }

  OpenShards shards_;
  Path folder_;
  /// The index after each shard's last image.
  std::vector<std::int64_t> ends_;
  SharedValues<Place> places_;
  Digests digests_;
  SharedValues<ImageTraits> traits_;
};

}  // namespace

bool is_image_member(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.ends_with(".jpg") || lower.ends_with(".jpeg") || lower.ends_with(".png");
}

bool is_label_member(const std::string& name) { return lower_case(name).ends_with(".cls"); }

std::string outline_of_shards(const std::vector<Path>& shards) {
  constexpr std::int64_t kProbes = 16;
  constexpr std::size_t kProbeBytes = 8192;
  std::string seen;
  for (const std::int64_t shard : all_rows(std::ssize(shards)).thinned_to(kProbes)) {
    std::error_code ignored;
    seen += first_bytes(shards[shard], kProbeBytes) +
            std::to_string(std::filesystem::file_size(shards[shard], ignored));
  }
  return fmt::format("{} with sample {}", counted(std::ssize(shards), "shard"),
                     Checksum().add(std::as_bytes(std::span(seen))).text());
}

IndexedShards index_shards(const std::vector<Path>& shards, const Path& folder,
                           const Workers& workers) {
  const SampleIndex index(
      {.name = shards[0],
       .purpose = fmt::format("{}-shard", shards.size()),
       .files = shards,
       .columns = kColumns,
       .parts = std::ssize(shards),
       .scan = [&](std::int64_t shard,
                   SampleIndex::Part& part) { ShardScan(shards[shard], part).run(); }},
      workers);
  return {std::make_shared<ShardImages>(shards, folder, index), index.column<double>(kLabels)};
}

}  // namespace halay::readers

#include "core/data/readers/sample_index.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "core/io/atomic_file.h"
#include "halay/base/errors.h"

// A stored index has a key, a checksum of the rest, each column's size, and then the columns.
namespace halay::readers {
namespace {

/// Raise this when a column's meaning changes.
constexpr int kVersion = 1;
/// Smaller data is scanned so quickly that its index is not worth a file.
constexpr std::int64_t kLeastStoredBytes = 16 << 20;
constexpr std::int64_t kLeastStoredIndexBytes = 256 << 10;
constexpr std::int64_t kPieceBytes = 1 << 20;

std::uint64_t hash_of(std::string_view text) {
  return Checksum::of(std::as_bytes(std::span(text)));
}

/// Returns an empty path if the user has no cache folder.
Path place_for(const Path& name, const std::string& purpose) {
  Path folder = environment_text("XDG_CACHE_HOME").value_or("");
  if (!folder.is_absolute()) folder = Path(environment_text("HOME").value_or("")) / ".cache";
  std::error_code ignored;
  const Path data = std::filesystem::weakly_canonical(std::filesystem::absolute(name), ignored);
  return folder.is_absolute()
             ? folder / "halay" / fmt::format("{:016x}.{}", hash_of(data.native()), purpose)
             : Path();
}

/// The state of the files that an index was made from.
struct Origin {
  std::uint64_t key = 0;
  std::int64_t bytes = 0;

  explicit Origin(const SampleIndex::Recipe& recipe) {
    std::string text = fmt::format("{} {}", kVersion, recipe.outline);
    for (const Path& file : recipe.files) {
      // Copying can keep a file's time of modification, but not its time of change.
      struct stat status {};
      ::stat(file.c_str(), &status);
      text += fmt::format("\n{} {} {} {} {}", file.filename().string(), status.st_size,
                          status.st_mtim.tv_sec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
      bytes += status.st_size;
    }
    key = hash_of(text);
  }
};

}  // namespace

class SampleIndex::Maker {
 public:
  Maker(SampleIndex& index, const Recipe& recipe, const Workers& workers)
      : index_(index), recipe_(recipe), workers_(workers), group_(workers.group) {}

  void make() {
    if (rank() == 0 && !recipe_.files.empty()) {
      place_ = place_for(recipe_.name, recipe_.purpose);
      origin_.emplace(recipe_);
    }
    if (load()) return;
    scan();
    store();
  }

 private:
  int rank() const { return group_ != nullptr ? group_->rank() : 0; }
  int ranks() const { return group_ != nullptr ? group_->size() : 1; }
  std::span<std::byte> content() const {
    return {index_.memory_.get(), static_cast<std::size_t>(index_.offset_of(recipe_.columns))};
  }

  void allocate() {
    const std::int64_t bytes = index_.offset_of(recipe_.columns) + 1;
    HostMemory memory;
    if (group_ != nullptr) memory = share_on_host(*group_, bytes, {});
    workers_.together([&] {
      if (group_ == nullptr && bytes <= free_memory_bytes()) {
        const auto own = std::make_shared<std::vector<std::byte>>(bytes);
        memory.data = {own, own->data()};
      }
      if (!memory.data)
        reject_file(recipe_.name,
                    fmt::format("its index of {} MiB does not fit in memory", bytes >> 20));
    });
    writes_ = memory.index == 0;
    index_.memory_ = memory.data;
  }

  /// Copies `root`'s `bytes` to `range` of every host's index. Other ranks' `bytes` are not read.
  void spread(const std::byte* bytes, Range range, int root) {
    std::vector<std::byte> piece;
    for (std::int64_t first = 0; first < range.size(); first += kPieceBytes) {
      piece.resize(std::min(kPieceBytes, range.size() - first));
      if (rank() == root) std::copy_n(bytes + first, piece.size(), piece.begin());
      if (group_ != nullptr) group_->broadcast(view_of(piece), root);
      if (writes_) std::copy(piece.begin(), piece.end(), content().begin() + range.begin + first);
    }
  }

  /// Returns rank 0's `value` on every rank, after all have come here.
  bool agree(bool value) const {
    std::array all{value && rank() == 0};
    if (group_ != nullptr) group_->allreduce(view_of(all), ReduceOp::kMax);
    return all[0];
  }

  std::uint64_t checksum() const {
    return Checksum().add(std::as_bytes(std::span(index_.sizes_))).add(content()).value();
  }

  /// Runs `task` on rank 0, and returns whether it has succeeded. A stored index that is missing or
  /// damaged is no error, since it is made again.
  bool try_on_root(const std::function<bool()>& task) const {
    bool has_succeeded = false;
    workers_.together([&] {
      try {
        has_succeeded = !place_.empty() && task();
      } catch (const InputError&) {
        has_succeeded = false;
      }
    });
    return agree(has_succeeded);
  }

  bool load() {
    std::optional<File> file;
    std::array<std::uint64_t, 2> header{};
    std::vector<std::int64_t>& sizes = index_.sizes_;
    const std::int64_t start = sizeof(header) + std::ssize(std::as_bytes(std::span(sizes)));
    const bool fits = try_on_root([&] {
      file = File::open_to_read(place_);
      file->read_at(0, std::as_writable_bytes(std::span(header)));
      file->read_at(sizeof(header), std::as_writable_bytes(std::span(sizes)));
      std::error_code ignored;
      const auto size = static_cast<std::int64_t>(std::filesystem::file_size(place_, ignored));
      return header[0] == origin_->key &&
             std::all_of(sizes.begin(), sizes.end(),
                         [&](std::int64_t each) { return each >= 0 && each < size; }) &&
             start + index_.offset_of(recipe_.columns) == size;
    });
    if (!fits) return false;
    if (group_ != nullptr) group_->broadcast(view_of(sizes));
    allocate();
    if (!try_on_root([&] { return file->read_at(start, content()), checksum() == header[1]; }))
      return false;
    spread(content().data(), {0, std::ssize(content())}, 0);
    return agree(true);
  }

  /// Each rank scans a run of the parts, so a column is the ranks' columns one after another.
  void scan() {
    if (origin_ && origin_->bytes >= kLeastStoredBytes)
      log::info(fmt::format("{}: indexing the {} data, which reads it once", recipe_.name.string(),
                            recipe_.purpose));
    const Range own = share_of(recipe_.parts, ranks(), rank());
    std::vector<Part> parts(own.size());
    workers_.together([&] {
      in_threads(own.size(), std::clamp<std::int64_t>(own.size(), 1, workers_.threads),
                 [&](Range share) {
                   for (std::int64_t part = share.begin; part < share.end; ++part) {
                     parts[part].columns_.resize(recipe_.columns);
                     recipe_.scan(own.begin + part, parts[part]);
                   }
                 });
    });
    std::vector<std::int64_t> sizes(recipe_.columns);
    for (const Part& part : parts) {
      for (std::size_t column = 0; column < sizes.size(); ++column)
        sizes[column] += std::ssize(part.columns_[column]);
    }
    if (group_ != nullptr) sizes = group_->gather_sizes(sizes);
    index_.sizes_.assign(recipe_.columns, 0);
    for (std::size_t place = 0; place < sizes.size(); ++place)
      index_.sizes_[place % recipe_.columns] += sizes[place];
    allocate();
    for (std::size_t column = 0; column < recipe_.columns; ++column) {
      std::string bytes;
      bytes.reserve(sizes[rank() * recipe_.columns + column]);
      for (Part& part : parts) bytes += std::string(std::move(part.columns_[column]));
      Range range{0, index_.offset_of(column)};
      for (int root = 0; root < ranks(); ++root) {
        range = {range.end, range.end + sizes[root * recipe_.columns + column]};
        spread(reinterpret_cast<const std::byte*>(bytes.data()), range, root);
      }
    }
  }

  void store() const {
    workers_.together([&] {
      if (place_.empty() ||
          (origin_->bytes < kLeastStoredBytes && std::ssize(content()) < kLeastStoredIndexBytes))
        return;
      try {
        make_folder(place_.parent_path());
        AtomicFile file(place_);
        const std::array header{origin_->key, checksum()};
        file.content().write(std::as_bytes(std::span(header)));
        file.content().write(std::as_bytes(std::span(index_.sizes_)));
        file.content().write(content());
        file.commit();
      } catch (const Error& error) {
        log::warning(
            fmt::format("{}; every launch will index the data again, unless XDG_CACHE_HOME names "
                        "another folder",
                        error.what()));
      }
    });
  }

  SampleIndex& index_;
  const Recipe& recipe_;
  const Workers& workers_;
  Communicator* group_;
  /// Only rank 0 has these two.
  Path place_;
  std::optional<Origin> origin_;
  /// Whether this rank fills its host's memory.
  bool writes_ = true;
};

SampleIndex::SampleIndex(const Recipe& recipe, const Workers& workers) : sizes_(recipe.columns) {
  Maker(*this, recipe, workers).make();
}

std::int64_t SampleIndex::offset_of(std::size_t column) const {
  std::int64_t offset = 0;
  for (const std::int64_t size : std::span(sizes_).first(column))
    offset += round_up(size, alignof(std::max_align_t));
  return offset;
}

}  // namespace halay::readers

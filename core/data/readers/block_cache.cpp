#include "core/data/readers/block_cache.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay::readers {
namespace {

/// Unpacking a block of up to this size for each row costs less than a step takes for that row.
constexpr std::int64_t kCheapBlockBytes = 8 << 10;
/// A larger block is read in several pieces, so that memory stays bounded.
constexpr std::int64_t kLargestBlockBytes = 16 << 20;

ArrayLayout with_bounded_blocks(const Array& array) {
  ArrayLayout layout = array.layout();
  const std::int64_t rows = std::min(layout.block_rows, array.rows());
  layout.block_rows = divide_up(rows, divide_up(rows * array.row_bytes(), kLargestBlockBytes));
  return layout;
}

class BlockCache final : public Array {
 public:
  explicit BlockCache(ArrayPointer stored)
      : Array(stored->name(), with_bounded_blocks(*stored)), stored_(std::move(stored)) {}

  Path file() const override { return stored_->file(); }
  bool has_other_files() const override { return stored_->has_other_files(); }

  void read_items(Range some, std::byte* items) const override {
    const std::int64_t index = some.begin / layout().block_rows;
    const Range block =
        Range{index * layout().block_rows, (index + 1) * layout().block_rows}.overlap({0, rows()});
    if (some.end > block.end || some == block) return stored_->read_items(some, items);
    const std::span wanted(items, some.size() * row_bytes());
    if (unpacked_ && is_unpacked(index).load())
      return unpacked_->read_at(some.begin * row_bytes(), wanted);

    const std::lock_guard lock(mutex_);
    if (latest_ != block) {
      latest_ = {};
      items_.resize(block.size() * row_bytes());
      stored_->read_items(block, items_.data());
      latest_ = block;
    }
    if (unpacked_) keep_latest(index);
    std::copy_n(&items_[(some.begin - block.begin) * row_bytes()], wanted.size(), items);
  }

  void share(Communicator& group) const override {
    if (std::exchange(share_tried_, true)) return;
    const std::int64_t bytes = rows() * row_bytes();
    std::optional<File> file = share_file_on_host(group, bytes);
    flags_ = share_on_host(group, divide_up(rows(), layout().block_rows), {}).data;
    if (flags_) unpacked_ = std::move(file);
    const std::string what = fmt::format("{} is stored in blocks of {} rows", name().string(),
                                         stored_->layout().block_rows);
    warn_once(
        group,
        unpacked_
            ? ""
            : fmt::format(
                  "{}, and TMPDIR has no room to unpack its {} MiB, so shuffled reading is slow; "
                  "store it row by row",
                  what, bytes >> 20));
    if (unpacked_ && group.rank() == 0)
      log::info(fmt::format("{}, so each host unpacks its {} MiB into a temporary file", what,
                            divide_up(bytes, 1 << 20)));
  }

 private:
  std::atomic_ref<bool> is_unpacked(std::int64_t block) const {
    return std::atomic_ref(reinterpret_cast<bool*>(flags_.get())[block]);
  }

  /// Two ranks may write one block at once, but they write the same bytes.
  void keep_latest(std::int64_t block) const {
    try {
      unpacked_->write_at(latest_.begin * row_bytes(), items_);
      is_unpacked(block).store(true);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // On a full disk, the block is unpacked again when it is next needed.
    }
  }

  ArrayPointer stored_;
  mutable std::mutex mutex_;
  mutable Range latest_;
  mutable std::vector<std::byte> items_;
  mutable bool share_tried_ = false;
  mutable std::optional<File> unpacked_;
  mutable std::shared_ptr<std::byte> flags_;
};

}  // namespace

ArrayPointer with_block_cache(ArrayPointer array) {
  const std::int64_t rows = std::min(array->layout().block_rows, array->rows());
  if (rows == 1 || array->is_text() || rows * array->row_bytes() <= kCheapBlockBytes) return array;
  return std::make_shared<BlockCache>(std::move(array));
}

}  // namespace halay::readers

#pragma once

#include <functional>

#include "core/base/shared_values.h"
#include "core/data/workers.h"
#include "halay/base/path.h"

namespace halay::readers {

/// What must be known of each sample that stays on the disk, such as its hash and its label. The
/// ranks make it together in one pass over the data, and a host holds it once. Rank 0 keeps a large
/// one in the user's cache folder, so that later launches start without that pass.
class SampleIndex {
 public:
  /// The bytes that one part of the data adds to each column.
  class Part {
   public:
    template <class T>
    void add(std::size_t column, const T& value) {
      static_assert(std::is_trivially_copyable_v<T>);
      add_bytes(column, {reinterpret_cast<const char*>(&value), sizeof(T)});
    }
    void add_bytes(std::size_t column, std::string_view bytes) { columns_.at(column) += bytes; }

   private:
    friend class SampleIndex;
    std::vector<std::string> columns_;
  };

  struct Recipe {
    /// The array or the folder that is indexed, and a word that tells its indices apart.
    Path name;
    std::string purpose;
    /// A stored index is used only while these files and this text are unchanged. Without files,
    /// none is stored.
    std::vector<Path> files;
    std::string outline;
    std::size_t columns = 0;
    std::int64_t parts = 0;
    /// Several threads call this at once.
    std::function<void(std::int64_t part, Part&)> scan;
  };

  /// Collective.
  SampleIndex(const Recipe& recipe, const Workers& workers);

  template <class T>
  SharedValues<T> column(std::size_t index) const {
    return {
        memory_,
        {reinterpret_cast<const T*>(memory_.get() + offset_of(index)), sizes_[index] / sizeof(T)}};
  }

 private:
  class Maker;

  std::int64_t offset_of(std::size_t column) const;

  /// The size of each column in bytes.
  std::vector<std::int64_t> sizes_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace halay::readers

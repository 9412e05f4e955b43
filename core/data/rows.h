#pragma once

#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "halay/base/range.h"

namespace halay {

/// Indices of samples, in ascending order. They take 2 bits for each sample of the data, so every
/// rank can hold the splits of any data set.
class Rows {
 public:
  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming): the standard library looks for these names.
    using value_type = std::int64_t;
    using difference_type = std::int64_t;
    using iterator_category = std::forward_iterator_tag;
    // NOLINTEND(readability-identifier-naming)

    Iterator() = default;
    Iterator(const Rows& rows, std::int64_t from) : rows_(&rows), row_(rows.first_from(from)) {}

    std::int64_t operator*() const { return row_; }
    Iterator& operator++() { return *this = {*rows_, row_ + 1}; }
    Iterator operator++(int) { return std::exchange(*this, {*rows_, row_ + 1}); }
    bool operator==(const Iterator&) const = default;

   private:
    const Rows* rows_ = nullptr;
    std::int64_t row_ = 0;
  };

  Rows() = default;
  explicit Rows(Range range);

  /// `row` must be above all rows so far.
  void push_back(std::int64_t row);

  std::int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](std::int64_t place) const;
  bool contains(std::int64_t row) const {
    return row / kWordBits < std::ssize(words_) &&
           (words_[row / kWordBits].bits >> (row % kWordBits) & 1U) != 0;
  }
  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, std::ssize(words_) * kWordBits}; }

  /// Returns up to `most` of the rows, spread evenly.
  Rows thinned_to(std::int64_t most) const;

 private:
  static constexpr std::int64_t kWordBits = 64;

  struct Word {
    std::uint64_t bits;
    std::int64_t rows_before;
  };

  std::int64_t first_from(std::int64_t row) const;

  std::vector<Word> words_;
  std::int64_t size_ = 0;
};

inline Rows all_rows(std::int64_t count) { return Rows(Range{0, count}); }

}  // namespace halay

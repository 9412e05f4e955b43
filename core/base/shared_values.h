#pragma once

#include <memory>
#include <span>
#include <vector>

namespace halay {

/// Values that no longer change. Copies share them, and they may lie in memory that a host's ranks
/// share.
template <class T>
class SharedValues {
 public:
  SharedValues() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): the conversion only freezes the values.
  SharedValues(std::vector<T> values) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    values_ = *owner;
    owner_ = std::move(owner);
  }
  SharedValues(std::shared_ptr<const void> owner, std::span<const T> values)
      : owner_(std::move(owner)), values_(values) {}

  const T* data() const { return values_.data(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  std::size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }
  const T& operator[](std::size_t index) const { return values_[index]; }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const T> values_;
};

}  // namespace halay

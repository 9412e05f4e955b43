#pragma once

#include <map>

#include "collectives/shared/shared_slots.h"

namespace halay::collectives {

/// Tracks the shared windows that a group has allocated as buffers, until this rank frees them.
class Windows {
 public:
  /// All ranks of the host must add the same windows in the same order.
  void add(const std::shared_ptr<std::byte>& memory, std::int64_t bytes) {
    std::erase_if(windows_, [](const auto& entry) { return entry.second.owner.expired(); });
    windows_[++added_] = {memory, memory.get(), bytes};
  }

  SharedSlots::WindowOffset find(const BufferView& buffer) const {
    for (const auto& [number, window] : windows_) {
      const auto offset = reinterpret_cast<std::uintptr_t>(buffer.data) -
                          reinterpret_cast<std::uintptr_t>(window.start);
      if (offset < static_cast<std::uintptr_t>(window.bytes) && !window.owner.expired())
        return {number, static_cast<std::int64_t>(offset)};
    }
    return {};
  }

  std::byte* address_of(const SharedSlots::WindowOffset& location) const {
    return windows_.at(location.window).start + location.offset;
  }

 private:
  struct Window {
    std::weak_ptr<std::byte> owner;
    std::byte* start = nullptr;
    std::int64_t bytes = 0;
  };

  std::map<std::int64_t, Window> windows_;
  std::int64_t added_ = 0;
};

}  // namespace halay::collectives

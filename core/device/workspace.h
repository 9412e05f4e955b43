#pragma once

#include "core/device/device.h"

namespace halay {

/// Scratch memory that all kernels of a device share, since they run one after another. It grows
/// while kernels are compiled, never while they run.
class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device) {}

  void reserve(std::int64_t bytes) {
    if (bytes <= buffer_.view().bytes()) return;
    device_.drain(Queue::kCompute);  // Queued kernels still use the old memory.
    buffer_ = {};
    buffer_ = device_.allocate(bytes, DataType::kUint8);
  }

  /// Valid until the next `reserve`.
  template <class T = std::byte>
  T* at(std::int64_t offset_bytes = 0) const {
    return reinterpret_cast<T*>(buffer_.view().data + offset_bytes);
  }

 private:
  Device& device_;
  Buffer buffer_;
};

/// Divides the workspace among the needs of one kernel.
class WorkspaceClaim {
 public:
  explicit WorkspaceClaim(Workspace& workspace) : workspace_(workspace) {}

  /// Returns the offset of a new region.
  std::int64_t take(std::size_t bytes) {
    const std::int64_t offset = end_;
    end_ += round_up(static_cast<std::int64_t>(bytes), Buffer::kAlignmentBytes);
    workspace_.reserve(end_);
    return offset;
  }

  const Workspace& workspace() const { return workspace_; }

 private:
  Workspace& workspace_;
  std::int64_t end_ = 0;
};

}  // namespace halay

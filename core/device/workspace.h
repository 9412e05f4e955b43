#pragma once

#include "halay/device/device.h"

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

  Device& device() const { return device_; }

  /// The pointer is valid until the next `reserve`.
  template <class T = std::byte>
  T* at(std::int64_t offset_bytes = 0) const {
    return reinterpret_cast<T*>(buffer_.view().data + offset_bytes);
  }

 private:
  Device& device_;
  Buffer buffer_;
};

/// A region of a workspace, whose content lasts only while one kernel runs.
template <class T>
struct Scratch {
  const Workspace* workspace = nullptr;
  std::int64_t offset_bytes = 0;

  /// Call this at each launch, since compiling a later kernel may move the workspace.
  T* get() const { return workspace->at<T>(offset_bytes); }
};

/// Hands out regions of the workspace to one kernel, so that they do not overlap.
class WorkspaceClaim {
 public:
  explicit WorkspaceClaim(Workspace& workspace) : workspace_(workspace) {}

  template <class T = std::byte>
  Scratch<T> take(std::size_t elements) {
    const std::int64_t offset = end_;
    end_ += round_up(static_cast<std::int64_t>(elements * sizeof(T)), Buffer::kAlignmentBytes);
    workspace_.reserve(end_);
    return {&workspace_, offset};
  }

 private:
  Workspace& workspace_;
  std::int64_t end_ = 0;
};

}  // namespace halay

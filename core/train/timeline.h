#pragma once

#include <memory>

#include "halay/base/path.h"
#include "halay/comm/communicator.h"

namespace halay {

class File;

/// Records what every rank does while it lives, in one file of Chrome's trace format, which
/// Perfetto opens. Only rank 0 writes. The group outlives it.
class Timeline {
 public:
  /// Collective. Throws InputError if `path` cannot be written, or holds anything but a timeline.
  Timeline(Path path, Communicator& group);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  /// Adds the records so far. The file is whole after each call. Collective.
  void flush();

 private:
  void append(const std::string& events);

  Path path_;
  Communicator& group_;
  std::int64_t start_nanoseconds_ = 0;
  std::unique_ptr<File> file_;
  /// A pipe cannot be rewritten, so its content is valid only once the timeline ends.
  bool is_stream_ = false;
  /// The offset of the closing bracket in the file.
  std::uintmax_t end_ = 0;
};

}  // namespace halay

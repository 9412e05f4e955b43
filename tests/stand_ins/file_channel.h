#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#include "core/base/files.h"

namespace halay::stand_in {

/// Passes ordered messages between processes, as files in one folder. No call blocks.
class FileChannel {
 public:
  FileChannel(Path folder, int rank) : folder_(std::move(folder)), rank_(rank) {}

  void send(int peer, const std::string& message) {
    const Path path = name(rank_, peer, sent_[peer]++);
    const Path partial = Path(path).concat(".partial");
    std::error_code gone;  // A peer that aborts removes the folder, so errors are ignored.
    std::ofstream(partial, std::ios::binary) << message;
    std::filesystem::rename(partial, path, gone);
  }

  std::optional<std::string> receive(int peer) {
    const Path path = name(peer, rank_, received_[peer]);
    std::ifstream file(path, std::ios::binary);
    if (!file) return std::nullopt;
    ++received_[peer];
    std::error_code gone;
    std::filesystem::remove(path, gone);
    return std::string(std::istreambuf_iterator<char>(file), {});
  }

  void close() {
    std::error_code gone;
    std::filesystem::remove_all(folder_, gone);
  }

 private:
  Path name(int from, int to, std::int64_t index) const {
    return folder_ /
           (std::to_string(from) + '-' + std::to_string(to) + '-' + std::to_string(index));
  }

  Path folder_;
  int rank_;
  std::map<int, std::int64_t> sent_;
  std::map<int, std::int64_t> received_;
};

}  // namespace halay::stand_in

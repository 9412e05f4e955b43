#pragma once

#include <array>
#include <filesystem>

#include "halay/base/path.h"

namespace halay {

/// The names of the files in a run folder. docs/files.md describes each.
namespace run_files {

inline constexpr const char* kCheckpoints = "checkpoints";
inline constexpr const char* kWeights = "model.safetensors";
inline constexpr const char* kBestWeights = "best.safetensors";
inline constexpr const char* kSettings = "run.json";
inline constexpr const char* kMetrics = "metrics.jsonl";
inline constexpr const char* kHistory = "history.jsonl";
inline constexpr const char* kConfusion = "confusion.json";
inline constexpr const char* kTensorBoard = "tensorboard";
/// This file marks a run from its start until its first checkpoint. A new run may replace what such
/// a run has written.
inline constexpr const char* kUnsavedMark = ".unsaved";
/// The survivors of a lost rank take turns and collect shares in this folder. A resume removes it.
inline constexpr const char* kRescue = ".rescue";
/// This file marks the folder of a search, which is no run.
inline constexpr const char* kSearch = "search.json";

inline constexpr std::array kAll{kCheckpoints, kWeights,   kBestWeights, kSettings,    kMetrics,
                                 kHistory,     kConfusion, kTensorBoard, kUnsavedMark, kRescue};

}  // namespace run_files

/// Returns `path`, or its latest weights if it is a run folder.
inline Path weights_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path / run_files::kWeights : path;
}

}  // namespace halay

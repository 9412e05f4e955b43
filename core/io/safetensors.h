#pragma once

#include "core/base/files.h"
#include "halay/base/tensor.h"

namespace halay {

/// The content of a safetensors file.
struct TensorFile {
  NamedTensors tensors;
  Metadata metadata;

  /// An entry of the metadata, or empty.
  std::string note(const std::string& key) const {
    const auto found = metadata.find(key);
    return found == metadata.end() ? "" : found->second;
  }
};

/// With kChecksum, the metadata carries a hash of every byte in the file.
enum class Seal : std::uint8_t { kNone, kChecksum };

/// Replaces `path` only once all is on the disk.
void write_safetensors(const Path& path, const TensorFile& content, Seal seal = Seal::kNone);

/// Reads F64, F32, F16, BF16 and I64 tensors as float32. With kChecksum the file must be sealed and
/// whole. Throws InputError.
TensorFile read_safetensors(const Path& path, Seal seal = Seal::kNone);

/// The same, but leaves large tensors in the file, to be fetched.
TensorFile open_safetensors(const Path& path, Seal seal = Seal::kNone);

/// A sealed file's bytes, and the reverse.
std::string to_safetensors(const TensorFile& content);
TensorFile from_safetensors(std::string bytes);

}  // namespace halay

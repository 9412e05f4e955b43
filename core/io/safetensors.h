#pragma once

#include "core/base/files.h"
#include "halay/base/tensor.h"

namespace halay {

/// Returns an entry of the metadata, or "" if there is none.
inline std::string entry_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second;
}

/// The content of a safetensors file.
struct TensorFile {
  NamedTensors tensors;
  Metadata metadata;

  /// Returns the metadata's value for `key`, or "" if there is none.
  std::string note(const std::string& key) const { return entry_of(metadata, key); }
};

/// With kChecksum, the metadata carries a hash of every byte in the file.
enum class Integrity : std::uint8_t { kNone, kChecksum };

/// Writes the file atomically: `path` is replaced only once all the data is on the disk.
void write_safetensors(const Path& path, const TensorFile& content,
                       Integrity integrity = Integrity::kNone);

/// Reads F64, F32, F16, BF16 and I64 tensors as float32. With kChecksum, the file must have a
/// checksum that matches. Throws InputError.
TensorFile read_safetensors(const Path& path, Integrity integrity = Integrity::kNone);

/// Reads like `read_safetensors`, but leaves large tensors in the file. Their `fetch` reads rows on
/// demand.
TensorFile open_safetensors(const Path& path, Integrity integrity = Integrity::kNone);

/// These convert to and from the bytes of a file in memory, which always has a checksum.
std::string to_safetensors(const TensorFile& content);
TensorFile from_safetensors(std::string bytes);

}  // namespace halay

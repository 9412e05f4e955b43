#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "core/base/tensor_pieces.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "core/io/safetensors.h"
#include "core/io/safetensors_format.h"

namespace halay {
namespace {

using namespace safetensors;  // NOLINT(google-build-using-namespace)
using nlohmann::json;
using Entries = std::vector<const NamedTensors::value_type*>;
using Sink = std::function<void(std::span<const std::byte>)>;

std::string head_of(const Entries& entries, const Metadata& metadata, Integrity integrity) {
  json header{{kMetadataKey, metadata}};
  if (integrity == Integrity::kChecksum)
    header[kMetadataKey][kChecksumKey] = std::string(Checksum::kDigits, '0');
  std::int64_t end = 0;
  for (const auto* entry : entries) {
    const auto& [name, tensor] = *entry;
    const std::int64_t bytes = element_count(tensor.shape) * (tensor.integer ? 8 : 4);
    header[name] = {{"dtype", tensor.integer ? "I64" : "F32"},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  std::string head(kLengthBytes, '\0');
  head += json_text(header);
  // The padding aligns the tensors for readers that map the file into memory.
  head.resize(round_up(std::ssize(head), 8), ' ');
  const std::uint64_t length = head.size() - kLengthBytes;
  std::memcpy(head.data(), &length, kLengthBytes);
  return head;
}

/// Sends the whole file to `sink`, and returns the final header. The checksum is known only after
/// the last tensor, so the caller must write that header over the first one.
std::string emit(const TensorFile& content, Integrity integrity, const Sink& sink) {
  // The 8-byte integer tensors go first, which keeps every tensor aligned.
  Entries entries;
  for (const auto& entry : content.tensors) entries.push_back(&entry);
  std::stable_partition(entries.begin(), entries.end(),
                        [](const auto* entry) { return entry->second.integer; });

  Checksum checksum;
  const auto put = [&](const auto& values) {
    if (integrity == Integrity::kChecksum) checksum.add(std::as_bytes(std::span(values)));
    sink(std::as_bytes(std::span(values)));
  };
  std::string head = head_of(entries, content.metadata, integrity);
  put(head);
  for (const auto* entry : entries) {
    const Tensor& tensor = entry->second;
    if (tensor.integer) {
      put(std::vector<std::int64_t>(tensor.values.begin(), tensor.values.end()));
    } else if (tensor.fetch) {
      for (const Range rows : pieces_of(tensor.shape)) put(tensor.fetch(rows));
    } else {
      put(tensor.values);
    }
  }
  if (integrity == Integrity::kChecksum)
    head.replace(checksum_position(head), Checksum::kDigits, checksum.text());
  return head;
}

}  // namespace

void write_safetensors(const Path& path, const TensorFile& content, Integrity integrity) {
  AtomicFile file(path);
  const std::string head = emit(
      content, integrity, [&](std::span<const std::byte> bytes) { file.content().write(bytes); });
  if (integrity == Integrity::kChecksum) {
    file.content().seek(0);
    file.content().write(head);
  }
  file.commit();
}

std::string to_safetensors(const TensorFile& content) {
  std::string all;
  const std::string head =
      emit(content, Integrity::kChecksum, [&](std::span<const std::byte> bytes) {
        all.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      });
  return all.replace(0, head.size(), head);
}

}  // namespace halay

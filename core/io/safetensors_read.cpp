#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/io/json.h"
#include "core/io/safetensors.h"
#include "core/io/safetensors_format.h"
#include "core/io/safetensors_shards.h"
#include "halay/base/errors.h"
#include "halay/base/half.h"
#include "halay/base/range.h"

namespace halay {
namespace {

using namespace safetensors;  // NOLINT(google-build-using-namespace)
using nlohmann::json;

constexpr std::uint64_t kHeaderLimitBytes = 100'000'000;  // The format itself sets this limit.
constexpr std::int64_t kFileLimitBytes = std::int64_t{1} << 40;
constexpr std::int64_t kFetchedElements = 1 << 16;

/// Gives random access to bytes in a file or in memory.
struct Source {
  std::int64_t size = 0;
  /// Returns fewer bytes than requested if the data ends early.
  std::function<std::string(Range)> read;
};

Source in_memory(std::string bytes) {
  const std::int64_t size = std::ssize(bytes);
  return {size, [all = std::make_shared<std::string>(std::move(bytes))](Range range) {
            return all->substr(range.begin, range.size());
          }};
}

Source in_file(const Path& path) {
  std::error_code is_a_pipe;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path, is_a_pipe));
  if (is_a_pipe) return in_memory(read_file(path, kFileLimitBytes));
  return {size, [file = std::make_shared<File>(File::open_to_read(path))](Range range) {
            std::string bytes(range.size(), '\0');
            file->seek(range.begin);
            bytes.resize(file->read(std::as_writable_bytes(std::span(bytes))));
            return bytes;
          }};
}

void verify_seal(const Source& source, std::string head) {
  const std::size_t position = checksum_position(head);
  if (position == std::string_view::npos) throw InputError("has no checksum");
  const std::string claimed = head.substr(position, Checksum::kDigits);
  head.replace(position, Checksum::kDigits, Checksum::kDigits, '0');
  Checksum actual;
  actual.add(std::as_bytes(std::span(head)));
  for (const Range piece : pieces_of({source.size}, {std::ssize(head), source.size})) {
    const std::string bytes = source.read(piece);
    actual.add(std::as_bytes(std::span(bytes)));
  }
  if (actual.text() != claimed) throw InputError("is damaged: its checksum does not match");
}

template <class Stored>
Tensor decode(const Source& source, Range place, const Shape& shape) {
  constexpr auto kBytes = static_cast<std::int64_t>(sizeof(Stored));
  std::int64_t needed = kBytes;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) {
      needed = -1;
      break;
    }
  }
  if (needed != place.size()) {
    throw InputError(fmt::format("has {} bytes, which is not what shape {} takes", place.size(),
                                 shape_text(shape)));
  }
  const std::int64_t row_bytes = shape.empty() || needed == 0 ? needed : needed / shape[0];
  const auto fetch = [=](Range rows) {
    const std::string bytes =
        source.read({place.begin + rows.begin * row_bytes, place.begin + rows.end * row_bytes});
    if (std::ssize(bytes) != rows.size() * row_bytes)
      throw InputError("a safetensors file was cut off while it was being read");
    std::vector<float> values(bytes.size() / kBytes);
    for (std::size_t index = 0; index < values.size(); ++index) {
      Stored stored;
      std::memcpy(static_cast<void*>(&stored), bytes.data() + index * kBytes, kBytes);
      values[index] = static_cast<float>(stored);
    }
    return values;
  };
  constexpr bool kInteger = std::is_integral_v<Stored>;
  if (!kInteger && shape.size() >= 2 && needed / kBytes >= kFetchedElements)
    return {.shape = shape, .fetch = fetch};
  return {shape, fetch({0, shape.empty() ? 1 : shape[0]}), kInteger};
}

Shape integers(const json& list) {
  if (!list.is_array()) throw InputError("has a malformed entry in the header");
  Shape values;
  for (const json& value : list) {
    if (!value.is_number_unsigned()) throw InputError("has a malformed entry in the header");
    values.push_back(value.get<std::int64_t>());
  }
  return values;
}

Tensor parse_tensor(const json& entry, const Source& source, std::int64_t head_bytes) {
  const Shape shape = integers(entry.at("shape"));
  const Shape offsets = integers(entry.at("data_offsets"));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    throw InputError("has impossible offsets");
  }
  if (offsets[1] > source.size - head_bytes)
    throw InputError("lies past the end: the file is cut off");
  const Range place{head_bytes + offsets[0], head_bytes + offsets[1]};
  const auto type = entry.at("dtype").get<std::string>();
  if (type == "F32") return decode<float>(source, place, shape);
  if (type == "F64") return decode<double>(source, place, shape);
  if (type == "F16") return decode<Float16>(source, place, shape);
  if (type == "BF16") return decode<Bfloat16>(source, place, shape);
  if (type == "I64") return decode<std::int64_t>(source, place, shape);
  throw InputError(fmt::format("has type {}, not F32, F64, F16, BF16 or I64", type));
}

/// Returns the length field and the JSON header.
std::string read_head(const Source& source) {
  const std::string start = source.read({0, 4096});
  std::uint64_t length = 0;
  if (start.size() > kLengthBytes) std::memcpy(&length, start.data(), kLengthBytes);
  if (length == 0 || length > kHeaderLimitBytes || start[kLengthBytes] != '{') {
    std::string kind = recognize_stray_file(start);
    if (start.starts_with("PK")) kind += ", as torch.save writes; use safetensors' save_file";
    throw InputError("is not a safetensors file" + (kind.empty() ? "" : ": it is " + kind));
  }
  const auto bytes = static_cast<std::int64_t>(kLengthBytes + length);
  if (bytes > source.size) throw InputError("is cut off inside its header");
  return source.read({0, bytes});
}

using NameFilter = std::function<bool(const std::string&)>;

TensorFile parse(const Source& source, Integrity integrity, const NameFilter& is_ignored = {}) {
  const std::string head = read_head(source);
  if (integrity == Integrity::kChecksum) verify_seal(source, head);
  const json header = parse_json(std::string_view(head).substr(kLengthBytes));
  if (!header.is_object())
    throw InputError(fmt::format("is damaged: its header is not valid JSON of {}", kJsonLimits));

  TensorFile content;
  std::int64_t elements = 0;
  for (const auto& [name, entry] : header.items()) {
    if (is_ignored && is_ignored(name)) continue;
    try {
      if (name != kMetadataKey) {
        content.tensors[name] = parse_tensor(entry, source, std::ssize(head));
        elements += element_count(content.tensors[name].shape);
      } else if (!entry.is_null()) {
        content.metadata = entry.get<Metadata>();
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("tensor {} {}", name, error.what()));
    } catch (const json::exception&) {
      throw InputError(fmt::format("is damaged: its header's entry for {} is malformed", name));
    }
    // Overlapping tensors could make a small file fill all memory. An element takes at least 2
    // bytes.
    if (2 * elements > source.size - std::ssize(head))
      throw InputError("is damaged: its tensors overlap");
  }
  content.metadata.erase(kChecksumKey);
  return content;
}

TensorFile open_file(const Path& path, Integrity integrity, const NameFilter& is_ignored) {
  const Source source = in_file(path);
  try {
    return parse(source, integrity, is_ignored);
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

}  // namespace

TensorFile open_safetensors(const Path& path, Integrity integrity) {
  return open_file(path, integrity, {});
}

NamedTensors open_shards(const std::vector<Path>& paths, const NameFilter& is_ignored) {
  NamedTensors all;
  for (const Path& path : paths) {
    NamedTensors shard = open_file(path, Integrity::kNone, is_ignored).tensors;
    all.merge(shard);
    if (!shard.empty())
      reject_file(path, fmt::format("tensor {} is in another file too", shard.begin()->first));
  }
  return all;
}

TensorFile read_safetensors(const Path& path, Integrity integrity) {
  TensorFile content = open_safetensors(path, integrity);
  fetch_all(content.tensors);
  return content;
}

TensorFile from_safetensors(std::string bytes) {
  return parse(in_memory(std::move(bytes)), Integrity::kChecksum);
}

}  // namespace halay

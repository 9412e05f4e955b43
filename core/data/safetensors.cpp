#include "core/data/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/base/checksum.h"
#include "core/base/errors.h"
#include "core/base/half.h"
#include "core/base/json.h"
#include "core/base/range.h"
#include "core/base/text.h"

// A file is the header's length (8 bytes), the header (JSON), then the tensors' bytes.
namespace halay {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kHeaderLimitBytes = 100'000'000;  // The format's own limit.
constexpr std::int64_t kFileLimitBytes = std::int64_t{1} << 40;
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kChecksumKey = "halay.checksum";

/// Where the checksum's digits stand in `head`. They count as zeros in the hash.
std::size_t checksum_position(std::string_view head) {
  const std::string lead = fmt::format(R"("{}":")", kChecksumKey);
  const std::size_t found = head.find(lead);
  const bool fits =
      found != std::string_view::npos && found + lead.size() + Checksum::kDigits <= head.size();
  return fits ? found + lead.size() : std::string_view::npos;
}

void verify_seal(std::string_view bytes, std::size_t head_bytes) {
  std::string head(bytes.substr(0, head_bytes));
  const std::size_t position = checksum_position(head);
  if (position == std::string_view::npos) throw InputError("has no checksum");
  head.replace(position, Checksum::kDigits, Checksum::kDigits, '0');
  Checksum actual;
  actual.add(std::as_bytes(std::span(head)))
      .add(std::as_bytes(std::span(bytes.substr(head_bytes))));
  if (actual.text() != bytes.substr(position, Checksum::kDigits)) {
    throw InputError("is damaged: its checksum does not match");
  }
}

template <class Stored>
std::vector<float> decode(std::string_view bytes, const Shape& shape) {
  auto needed = static_cast<std::int64_t>(sizeof(Stored));
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) needed = INT64_MAX;
  }
  if (needed != std::ssize(bytes)) {
    throw InputError(fmt::format("has {} bytes, which is not what shape {} takes", bytes.size(),
                                 shape_text(shape)));
  }
  std::vector<float> values(bytes.size() / sizeof(Stored));
  for (std::size_t index = 0; index < values.size(); ++index) {
    Stored stored;
    std::memcpy(static_cast<void*>(&stored), bytes.data() + index * sizeof(Stored), sizeof(Stored));
    values[index] = static_cast<float>(stored);
  }
  return values;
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

Tensor parse_tensor(const json& entry, std::string_view data) {
  const Shape shape = integers(entry.at("shape"));
  const Shape offsets = integers(entry.at("data_offsets"));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    throw InputError("has impossible offsets");
  }
  if (offsets[1] > std::ssize(data)) throw InputError("lies past the end: the file is cut off");
  const std::string_view bytes = data.substr(offsets[0], offsets[1] - offsets[0]);

  const auto type = entry.at("dtype").get<std::string>();
  if (type == "F32") return {shape, decode<float>(bytes, shape)};
  if (type == "F64") return {shape, decode<double>(bytes, shape)};
  if (type == "F16") return {shape, decode<Float16>(bytes, shape)};
  if (type == "BF16") return {shape, decode<Bfloat16>(bytes, shape)};
  if (type == "I64") return {shape, decode<std::int64_t>(bytes, shape), true};
  throw InputError(fmt::format("has type {}, not F32, F64, F16, BF16 or I64", type));
}

/// The size of the length field and the header together.
std::size_t measure_head(std::string_view bytes) {
  std::uint64_t length = 0;
  if (bytes.size() > kLengthBytes) std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length == 0 || length > kHeaderLimitBytes || bytes[kLengthBytes] != '{') {
    std::string kind = recognize_stray_file(bytes);
    if (bytes.starts_with("PK")) kind += ", as torch.save writes; use safetensors' save_file";
    throw InputError("is not a safetensors file" + (kind.empty() ? "" : ": it is " + kind));
  }
  if (length > bytes.size() - kLengthBytes) throw InputError("is cut off inside its header");
  return kLengthBytes + length;
}

TensorFile parse(std::string_view bytes, Seal seal) {
  const std::size_t head_bytes = measure_head(bytes);
  if (seal == Seal::kChecksum) verify_seal(bytes, head_bytes);
  const json header = parse_json(bytes.substr(kLengthBytes, head_bytes - kLengthBytes));
  if (!header.is_object()) throw InputError("is damaged: its header is not valid JSON");

  TensorFile content;
  const std::string_view data = bytes.substr(head_bytes);
  std::size_t elements = 0;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name != kMetadataKey) {
        elements += (content.tensors[name] = parse_tensor(entry, data)).values.size();
      } else if (!entry.is_null()) {
        content.metadata = entry.get<Metadata>();
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("tensor {} {}", name, error.what()));
    } catch (const json::exception&) {
      throw InputError(fmt::format("is damaged: its header's entry for {} is malformed", name));
    }
    // Tensors that share bytes could make a small file fill all memory.
    if (2 * elements > data.size()) throw InputError("is damaged: its tensors overlap");
  }
  content.metadata.erase(kChecksumKey);
  return content;
}

}  // namespace

void write_safetensors(const Path& path, const TensorFile& content, Seal seal) {
  json header{{kMetadataKey, content.metadata}};
  if (seal == Seal::kChecksum)
    header[kMetadataKey][kChecksumKey] = std::string(Checksum::kDigits, '0');
  std::vector<std::span<const std::byte>> data;
  std::vector<std::vector<std::int64_t>> widened;
  // The wider type first, which keeps every tensor aligned.
  std::vector<const NamedTensors::value_type*> order;
  for (const auto& entry : content.tensors) order.push_back(&entry);
  std::stable_partition(order.begin(), order.end(),
                        [](const auto* entry) { return entry->second.integer; });
  std::size_t end = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    data.push_back(tensor.integer ? std::as_bytes(std::span(widened.emplace_back(
                                        tensor.values.begin(), tensor.values.end())))
                                  : std::as_bytes(std::span(tensor.values)));
    header[name] = {{"dtype", tensor.integer ? "I64" : "F32"},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + data.back().size()}}};
    end += data.back().size();
  }

  std::string head(kLengthBytes, '\0');
  head += header.dump(-1, ' ', false, json::error_handler_t::replace);
  head.resize(round_up(std::ssize(head), 8), ' ');  // Aligns the data for readers that map it.
  const std::uint64_t length = head.size() - kLengthBytes;
  std::memcpy(head.data(), &length, kLengthBytes);
  if (seal == Seal::kChecksum) {
    Checksum checksum;
    checksum.add(std::as_bytes(std::span(head)));
    for (const auto bytes : data) checksum.add(bytes);
    head.replace(checksum_position(head), Checksum::kDigits, checksum.text());
  }

  AtomicFile file(path);
  file.content().write(head);
  for (const auto bytes : data) file.content().write(bytes);
  file.commit();
}

TensorFile read_safetensors(const Path& path, Seal seal) {
  const std::string bytes = read_file(path, kFileLimitBytes);
  try {
    return parse(bytes, seal);
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

}  // namespace halay

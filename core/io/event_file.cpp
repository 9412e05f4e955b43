#include "core/io/event_file.h"

#include <chrono>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/text.h"

// The few messages of TensorBoard's event.proto and summary.proto that are needed here do not
// warrant a dependency on Protocol Buffers.
namespace halay {
namespace {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80U; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string field(unsigned number, std::int64_t value) {
  return varint(number << 3U) + varint(value);
}
std::string field(unsigned number, double value) {
  return varint(number << 3U | 1U) + bytes_of(value);
}
std::string field(unsigned number, const std::string& value) {
  return varint(number << 3U | 2U) + varint(value.size()) + value;
}
std::string field(unsigned number, float value) {
  return varint(number << 3U | 5U) + bytes_of(value);
}

/// `bytes` and their CRC-32C, masked as TensorFlow's records have it.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (crc & 1U) * 0x82F63B78U;
  }
  crc = ~crc;
  return bytes + bytes_of<std::uint32_t>((crc >> 15U | crc << 17U) + 0xA282EAD8U);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard reads a folder's files in the order of their names.
File create_next(const Path& folder) {
  make_folder(folder);
  const auto earlier = std::distance(std::filesystem::directory_iterator(folder), {});
  return File::open_to_append(
      folder / fmt::format("events.out.tfevents.{:.0f}.{:06}", unix_time(), earlier));
}

}  // namespace

EventFile::EventFile(const Path& folder, std::int64_t step) : file_(create_next(folder)) {
  constexpr unsigned kFileVersion = 3;
  constexpr unsigned kSessionLog = 7;
  constexpr std::int64_t kStart = 1;
  write(0, field(kFileVersion, std::string("brain.Event:2")));
  write(step + 1, field(kSessionLog, field(1, kStart)));
}

void EventFile::append(std::int64_t step,
                       const std::vector<std::pair<std::string, double>>& scalars) {
  constexpr unsigned kSummary = 5;
  std::string values;
  for (const auto& [tag, value] : scalars)
    values += field(1, field(1, tag) + field(2, static_cast<float>(value)));
  write(step, field(kSummary, values));
}

void EventFile::write(std::int64_t step, const std::string& content) {
  const std::string event = field(1, unix_time()) + field(2, step) + content;
  file_.write(with_checksum(bytes_of<std::uint64_t>(event.size())) + with_checksum(event));
}

}  // namespace halay

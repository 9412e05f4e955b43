#include "core/io/event_file.h"

#include <event.pb-c.h>
#include <isa-l/crc.h>

#include <bit>
#include <filesystem>

#include "core/base/dates.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace halay {
namespace {

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Appends the CRC-32C of `bytes`, masked as the TFRecord format requires.
std::string with_checksum(std::string bytes) {
  const std::uint32_t crc = ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()),
                                         static_cast<int>(bytes.size()), ~0U);
  return bytes + bytes_of<std::uint32_t>(std::rotr(crc, 15) + 0xA282EAD8U);
}

/// Stamps `event` with `step` and the current time, and returns it as one TFRecord.
std::string record_of(Tensorboard__Event event, std::int64_t step) {
  event.wall_time = unix_time();
  event.step = step;
  std::string bytes(tensorboard__event__get_packed_size(&event), '\0');
  tensorboard__event__pack(&event, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return with_checksum(bytes_of<std::uint64_t>(bytes.size())) + with_checksum(bytes);
}

std::string record_of(std::vector<Tensorboard__Value>& values, std::int64_t step) {
  std::vector<Tensorboard__Value*> pointers;
  pointers.reserve(values.size());
  for (Tensorboard__Value& value : values) pointers.push_back(&value);
  Tensorboard__Summary summary = TENSORBOARD__SUMMARY__INIT;
  summary.n_values = pointers.size();
  summary.values = pointers.data();
  Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
  event.summary = &summary;
  return record_of(event, step);
}

/// TensorBoard reads a folder's files in the order of their names, so the new name must sort last.
File create_next(const Path& folder) {
  make_folder(folder);
  const auto earlier = std::distance(std::filesystem::directory_iterator(folder), {});
  return File::open_to_append(
      folder / fmt::format("events.out.tfevents.{:.0f}.{:06}", unix_time(), earlier));
}

}  // namespace

EventFile::EventFile(const Path& folder, std::int64_t step) : file_(create_next(folder)) {
  std::string version = "brain.Event:2";
  Tensorboard__Event header = TENSORBOARD__EVENT__INIT;
  header.file_version = version.data();
  file_.write(record_of(header, 0));

  Tensorboard__SessionLog session_log = TENSORBOARD__SESSION_LOG__INIT;
  session_log.status = TENSORBOARD__SESSION_LOG__STATUS__START;
  Tensorboard__Event start = TENSORBOARD__EVENT__INIT;
  start.session_log = &session_log;
  file_.write(record_of(start, step + 1));
}

void EventFile::append(std::int64_t step,
                       const std::vector<std::pair<std::string, double>>& scalars) {
  std::vector<Tensorboard__Value> values;
  for (const auto& [tag, scalar] : scalars) {
    Tensorboard__Value value = TENSORBOARD__VALUE__INIT;
    value.tag = const_cast<char*>(tag.c_str());  // protobuf-c only reads the string.
    value.has_scalar = 1;
    value.scalar = static_cast<float>(scalar);
    values.push_back(value);
  }
  file_.write(record_of(values, step));
}

void EventFile::append_text(std::int64_t step, std::string tag, std::string_view text) {
  // TensorBoard reads Markdown, in which indented lines are shown as they are.
  std::string block = "    ";
  for (const char letter : text) block += letter == '\n' ? "\n    " : std::string(1, letter);
  std::string name = "text";
  Tensorboard__Plugin plugin = TENSORBOARD__PLUGIN__INIT;
  plugin.name = name.data();
  Tensorboard__Metadata metadata = TENSORBOARD__METADATA__INIT;
  metadata.plugin = &plugin;
  Tensorboard__Text tensor = TENSORBOARD__TEXT__INIT;
  tensor.type = 7;
  tensor.content = block.data();
  std::vector<Tensorboard__Value> values(1, TENSORBOARD__VALUE__INIT);
  values[0].tag = tag.data();
  values[0].text = &tensor;
  values[0].metadata = &metadata;
  file_.write(record_of(values, step));
}

}  // namespace halay

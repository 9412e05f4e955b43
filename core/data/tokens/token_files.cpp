#include "core/data/tokens/token_files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::tokens {
namespace {

static_assert(std::endian::native == std::endian::little);

/// llm.c's header is 256 numbers, of which only these are used.
struct Header {
  std::uint32_t magic = 0;
  std::uint32_t version = 0;
  /// This holds only the low 32 bits of the count.
  std::uint32_t count = 0;
};

constexpr std::int64_t kHeaderBytes = 1024;
constexpr Header kNarrowHeader{20240520, 1};
constexpr Header kWideHeader{20240801, 7};
constexpr std::size_t kMostOpenFiles = 128;

Header header_of(std::string_view start) {
  std::array<char, sizeof(Header)> bytes{};
  start.copy(bytes.data(), bytes.size());
  return std::bit_cast<Header>(bytes);
}

/// In ids of 32 or 64 bits, every second 16-bit number is tiny.
bool looks_wide(std::string_view start) {
  std::set<std::string_view> low_halves;
  for (; start.size() >= 4; start.remove_prefix(4)) {
    if (static_cast<unsigned char>(start[2]) > 3 || start[3] != 0) return false;
    low_halves.insert(start.substr(0, 2));
  }
  return low_halves.size() >= 16;
}

bool looks_like_text(std::string_view start) {
  const auto is_plain = [](char byte) {
    return (byte >= ' ' && byte <= '~') || byte == '\n' || byte == '\r' || byte == '\t';
  };
  return start.size() >= 64 &&
         std::count_if(start.begin(), start.end(), is_plain) * 10 > std::ssize(start) * 9;
}

/// Any bytes could pass for bare ids, so the usual mistakes are looked for.
void refuse_other_content(const Path& path, std::string_view start) {
  std::string kind = recognize_stray_file(start);
  if (start.starts_with("\x93NUMPY")) kind = "a NumPy file; write the ids with tofile";
  if (start.starts_with("\x1F\x8B\x08") && path.extension() != ".bin") kind = "gzipped; unpack it";
  if (kind.empty() && looks_like_text(start)) kind = "a text; `halay tokenize` makes ids of it";
  if (kind.empty() && looks_wide(start))
    kind = "a list of ids that are wider than 16 bits, and such ids need llm.c's header";
  if (!kind.empty()) reject_file(path, "is no token file: it is " + kind);
}

template <class Id>
void copy_ids(std::span<const std::byte> bytes, std::span<std::int32_t> ids) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Id id = 0;
    std::memcpy(&id, &bytes[i * sizeof(Id)], sizeof(Id));
    ids[i] = id;
  }
}

}  // namespace

bool has_token_header(std::string_view start) {
  const std::uint32_t magic = header_of(start).magic;
  return magic == kNarrowHeader.magic || magic == kWideHeader.magic;
}

TokenFiles::Shard TokenFiles::inspect(const Path& path) {
  const std::string start = first_bytes(path, 4096);
  const auto bytes = static_cast<std::int64_t>(std::filesystem::file_size(path));
  if (!has_token_header(start)) {
    refuse_other_content(path, start);
    if (bytes % 2 != 0)
      reject_file(path, fmt::format("has {} bytes, which is no whole number of 16-bit ids", bytes));
    return {.path = path, .count = bytes / 2};
  }
  const Header header = header_of(start);
  const bool is_wide = header.magic == kWideHeader.magic;
  if (header.version != (is_wide ? kWideHeader : kNarrowHeader).version)
    reject_file(path, fmt::format("has a header of the unknown version {}", header.version));
  const std::int64_t id_bytes = is_wide ? 4 : 2;
  const std::int64_t count = std::max<std::int64_t>(bytes - kHeaderBytes, 0) / id_bytes;
  if (bytes != kHeaderBytes + count * id_bytes ||
      static_cast<std::uint32_t>(count) != header.count) {
    reject_file(path,
                fmt::format("is damaged or cut off: its header counts {}, but it has {} bytes",
                            counted(header.count, "token"), bytes));
  }
  return {.path = path, .count = count, .header_bytes = kHeaderBytes, .id_bytes = id_bytes};
}

TokenFiles::TokenFiles(const std::vector<Path>& paths) {
  for (const Path& path : paths) {
    Shard shard = inspect(path);
    shard.first = shards_.empty() ? 0 : size();
    shards_.push_back(std::move(shard));
  }
}

void TokenFiles::read_bytes(const Shard& shard, std::int64_t offset,
                            std::span<std::byte> bytes) const {
  const std::lock_guard lock(mutex_);
  auto open = open_files_.find(&shard);
  if (open == open_files_.end()) {
    if (open_files_.size() == kMostOpenFiles) open_files_.erase(open_files_.begin());
    open = open_files_.emplace(&shard, File::open_to_read(shard.path)).first;
  }
  open->second.seek(offset);
  if (open->second.read(bytes) < bytes.size())
    reject_file(shard.path, "has become shorter since the job started");
}

void TokenFiles::read(std::int64_t first, std::span<std::int32_t> ids,
                      std::int64_t vocabulary) const {
  auto shard = std::partition_point(shards_.begin(), shards_.end(), [&](const Shard& each) {
    return each.first + each.count <= first;
  });
  for (; !ids.empty() && shard != shards_.end(); ++shard) {
    const std::int64_t place = std::max<std::int64_t>(first - shard->first, 0);
    const std::span some = ids.first(std::min<std::int64_t>(std::ssize(ids), shard->count - place));
    const auto offset_of = [&](std::int64_t at) {
      return shard->header_bytes + at * shard->id_bytes;
    };
    std::vector<std::byte> bytes(some.size() * shard->id_bytes);
    read_bytes(*shard, offset_of(place), bytes);
    shard->id_bytes == 2 ? copy_ids<std::uint16_t>(bytes, some)
                         : copy_ids<std::int32_t>(bytes, some);
    const auto bad = std::find_if(some.begin(), some.end(),
                                  [&](std::int32_t id) { return id < 0 || id >= vocabulary; });
    if (bad != some.end()) {
      const std::int64_t at = place + (bad - some.begin());
      reject_file(
          shard->path,
          fmt::format("token {} (byte {}) has id {}, but the vocabulary's ids run from 0 to {}", at,
                      offset_of(at), static_cast<std::uint32_t>(*bad), vocabulary - 1));
    }
    ids = ids.subspan(some.size());
  }
}

TokenFileWriter::TokenFileWriter(const Path& path, std::int64_t vocabulary)
    : file_(path), is_wide_(vocabulary > UINT16_MAX + 1) {
  if (!is_wide_) return;
  try {
    file_.content().seek(0);
  } catch (const Error&) {
    reject_file(path, "must be a file, since the header of 32-bit ids is written last");
  }
  write_header();
}

void TokenFileWriter::write_header() {
  std::array<std::uint32_t, kHeaderBytes / 4> header{kWideHeader.magic, kWideHeader.version,
                                                     static_cast<std::uint32_t>(count_)};
  file_.content().write(std::as_bytes(std::span(header)));
}

void TokenFileWriter::write(std::span<const std::int32_t> ids) {
  count_ += std::ssize(ids);
  if (is_wide_) return file_.content().write(std::as_bytes(ids));
  const std::vector<std::uint16_t> narrow(ids.begin(), ids.end());
  file_.content().write(std::as_bytes(std::span(narrow)));
}

void TokenFileWriter::commit() {
  if (is_wide_) {
    file_.content().seek(0);
    write_header();
  }
  file_.commit();
}

}  // namespace halay::tokens

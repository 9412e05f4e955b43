#include "core/data/readers/npy.h"

#include <bit>
#include <charconv>

#include "core/base/text.h"
#include "core/io/unicode.h"

// A .npy file holds a magic string, a version, the header's length, the header (a Python dict), and
// then the items.
namespace halay::readers {
namespace {

/// Returns the rest of the header after the colon that follows `key`.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : trimmed(header.substr(colon + 1));
}

void read_dictionary(std::string_view header, const Path& path, ArrayLayout& layout) {
  const std::string_view type = value_of(header, "descr");
  const std::string_view shape = value_of(header, "shape");
  if (type.size() < 4 || !shape.starts_with('(') || shape.find(')') == std::string_view::npos) {
    reject_file(path, "is damaged: its header is malformed");
  }
  if (type[0] == '[') reject_file(path, "holds records; save a plain array of numbers");
  layout.big_endian = type[1] == '>';
  const char kind = layout.kind = type[2];
  if (kind == 'O') {
    reject_file(path,
                "holds pickled Python objects, which are never read since they can run code; save "
                "a plain array");
  }
  std::uint16_t size = 0;
  std::from_chars(type.data() + 3, type.data() + type.size(), size);
  layout.item_bytes = kind == 'U' ? 4 * size : size;
  const bool usual_size = std::has_single_bit(size) && size <= 8 && (kind != 'f' || size > 1);
  const bool is_real = usual_size && (kind == 'u' || kind == 'i' || kind == 'f' || kind == 'b');
  if (kind != 'U' && kind != 'S' && !is_real) {
    reject_file(path,
                fmt::format("has dtype {}{}, which is neither a real number nor text", kind, size));
  }

  for (const char* at = shape.data() + 1; *at != ')';) {
    if (*at == ',' || *at == ' ' || *at == 'L') {
      ++at;
      continue;
    }
    const auto [end, error] =
        std::from_chars(at, shape.data() + shape.size(), layout.shape.emplace_back());
    if (error != std::errc() || layout.shape.back() < 0 || layout.shape.size() > 8)
      reject_file(path, "is damaged: its shape is malformed");
    at = end;
  }
}

/// `start` is the beginning of a file of `size` bytes.
std::pair<ArrayLayout, ItemPlace> read_header(std::string_view start, std::int64_t size,
                                              const Path& path) {
  if (start.size() < 12 || !start.starts_with(kNpyMagic)) reject_file(path, "is not a NumPy array");
  const std::int64_t length_bytes = start[6] == 1 ? 2 : 4;
  std::int64_t length = 0;
  for (std::int64_t byte = length_bytes; byte-- > 0;)
    length = length * 256 + static_cast<std::uint8_t>(start[8 + byte]);
  const std::int64_t offset = 8 + length_bytes + length;
  if (offset > std::ssize(start)) reject_file(path, "is cut off inside its header");
  const std::string_view header = start.substr(8 + length_bytes, length);
  ArrayLayout layout;
  read_dictionary(header, path, layout);

  auto claimed = static_cast<double>(layout.item_bytes);
  for (const std::int64_t extent : layout.shape) claimed *= static_cast<double>(extent);
  if (claimed != 0 && claimed != static_cast<double>(size - offset)) {
    reject_file(path, fmt::format("its header claims {} items of {}, but it holds {} bytes",
                                  shape_text(layout.shape), counted(layout.item_bytes, "byte"),
                                  size - offset));
  }
  return {layout, {offset, value_of(header, "fortran_order").starts_with("True")}};
}

}  // namespace

ArrayPointer parse_npy(std::string bytes, Path name) {
  const auto [layout, place] = read_header(bytes, std::ssize(bytes), name);
  return array_in_memory(std::move(bytes), std::move(name), layout, place);
}

ArrayPointer open_npy(const Path& path) {
  constexpr std::size_t kLongestHeader = 1 << 17;
  const std::string start = first_bytes(path, kLongestHeader);
  std::error_code ignored;
  const auto [layout, place] = read_header(
      start, static_cast<std::int64_t>(std::filesystem::file_size(path, ignored)), path);
  return array_in_file(path, path, layout, place);
}

}  // namespace halay::readers

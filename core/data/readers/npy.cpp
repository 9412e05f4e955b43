#include "core/data/readers/npy.h"

#include <utf8proc.h>

#include <array>
#include <charconv>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/half.h"

// A .npy file holds a magic string, a version, the header's length, the header (a Python dict), and
// then the items.
namespace halay::readers {
namespace {

/// Returns the rest of the header after the colon that follows `key`.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : trimmed(header.substr(colon + 1));
}

}  // namespace

NpyArray::NpyArray(std::string bytes, Path path)
    : bytes_(std::move(bytes)), path_(std::move(path)) {
  if (bytes_.size() < 12 || !bytes_.starts_with("\x93NUMPY"))
    reject_file(path_, "is not a NumPy array");
  const std::size_t length_bytes = bytes_[6] == 1 ? 2 : 4;
  const std::size_t length = bits_at(&bytes_[8], length_bytes);
  data_offset_ = 8 + length_bytes + length;
  if (data_offset_ > bytes_.size()) reject_file(path_, "is cut off inside its header");
  read_header(std::string_view(bytes_).substr(8 + length_bytes, length));

  auto claimed = static_cast<double>(item_bytes_);
  for (const std::int64_t extent : shape_) claimed *= static_cast<double>(extent);
  if (claimed == 0) reject_file(path_, "is empty");
  if (claimed != static_cast<double>(bytes_.size() - data_offset_)) {
    reject_file(path_, fmt::format("its header claims {} items of {}, but it holds {} bytes",
                                   shape_text(shape_),
                                   counted(static_cast<std::int64_t>(item_bytes_), "byte"),
                                   bytes_.size() - data_offset_));
  }
}

void NpyArray::read_header(std::string_view header) {
  const std::string_view type = value_of(header, "descr");
  const std::string_view shape = value_of(header, "shape");
  if (type.size() < 4 || !shape.starts_with('(') || shape.find(')') == std::string_view::npos) {
    reject_file(path_, "is damaged: its header is malformed");
  }
  if (type[0] == '[') reject_file(path_, "holds records; save a plain array of numbers");
  big_endian_ = type[1] == '>';
  kind_ = type[2];
  if (kind_ == 'O') {
    reject_file(path_,
                "holds pickled Python objects, which are never read since they can run code; save "
                "a plain array");
  }
  std::uint16_t size = 0;
  std::from_chars(type.data() + 3, type.data() + type.size(), size);
  item_bytes_ = kind_ == 'U' ? 4 * size : size;
  const bool usual_size = std::has_single_bit(size) && size <= 8 && (kind_ != 'f' || size > 1);
  const bool is_real = usual_size && (is_integer() || kind_ == 'f' || kind_ == 'b');
  if (!is_text() && !is_real) {
    reject_file(
        path_, fmt::format("has dtype {}{}, which is neither a real number nor text", kind_, size));
  }
  fortran_order_ = value_of(header, "fortran_order").starts_with("True");

  for (const char* at = shape.data() + 1; *at != ')';) {
    if (*at == ',' || *at == ' ' || *at == 'L') {
      ++at;
      continue;
    }
    const auto [end, error] =
        std::from_chars(at, shape.data() + shape.size(), shape_.emplace_back());
    if (error != std::errc() || shape_.back() < 0 || shape_.size() > 8)
      reject_file(path_, "is damaged: its shape is malformed");
    at = end;
  }
}

template <class Body>
void NpyArray::for_each_item(const Body& body) const {
  const char* items = &bytes_[data_offset_];
  const std::int64_t count = element_count(shape_);
  for (std::int64_t index = 0; index < count; ++index) {
    std::int64_t place = fortran_order_ ? 0 : index;
    std::int64_t rest = index;
    for (auto extent = shape_.rbegin(); fortran_order_ && extent != shape_.rend();
         rest /= *extent++) {
      place = place * *extent + rest % *extent;
    }
    body(items + place * item_bytes_);
  }
}

std::uint64_t NpyArray::bits_at(const char* item, std::size_t bytes) const {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < bytes; ++i)
    bits = bits << 8U | static_cast<std::uint8_t>(item[big_endian_ ? i : bytes - 1 - i]);
  return bits;
}

double NpyArray::number_at(const char* item) const {
  const std::uint64_t bits = bits_at(item, item_bytes_);
  const std::size_t unused = 64 - 8 * item_bytes_;
  if (kind_ == 'i') return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
  if (kind_ != 'f') return static_cast<double>(bits);
  if (item_bytes_ == 2)
    return static_cast<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(bits)));
  return item_bytes_ == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                          : std::bit_cast<double>(bits);
}

template <class T>
std::vector<T> NpyArray::numbers() const {
  if (is_text()) reject_file(path_, "holds text, not numbers");
  if (is_bytes() && !fortran_order_) {
    const auto* items = reinterpret_cast<const std::uint8_t*>(&bytes_[data_offset_]);
    return {items, items + element_count(shape_)};
  }
  std::vector<T> values;
  values.reserve(element_count(shape_));
  for_each_item([&](const char* item) {
    const double value = number_at(item);
    if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
      const std::int64_t row =
          std::ssize(values) / (element_count(shape_) / (shape_.empty() ? 1 : shape_[0]));
      reject_file(path_, fmt::format("row {} holds {}, which is not a finite float32", row, value));
    }
    values.push_back(static_cast<T>(value));
  });
  return values;
}
template std::vector<std::uint8_t> NpyArray::numbers() const;
template std::vector<float> NpyArray::numbers() const;
template std::vector<double> NpyArray::numbers() const;

std::vector<std::string> NpyArray::texts() const {
  std::vector<std::string> values;
  for_each_item([&](const char* item) {
    std::string text = kind_ == 'S' ? std::string(item, item_bytes_) : "";
    for (std::size_t at = 0; kind_ == 'U' && at < item_bytes_; at += 4) {
      std::array<utf8proc_uint8_t, 4> units{};
      const auto length =
          utf8proc_encode_char(static_cast<utf8proc_int32_t>(bits_at(item + at, 4)), units.data());
      text.append(units.begin(), units.begin() + length);
    }
    values.push_back(composed(trimmed(text.substr(0, text.find('\0')))));
  });
  return values;
}

}  // namespace halay::readers

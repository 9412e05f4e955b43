#include "core/io/encoding.h"

#include <unicode/ucnv.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// Opens a converter that stops at the first invalid byte, and never substitutes a character.
icu::LocalUConverterPointer strict_converter(const char* encoding) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUConverterPointer converter(ucnv_open(encoding, &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  if (status > U_ZERO_ERROR) {
    throw InputError(fmt::format(
        "--encoding takes a name such as windows-1252 or shift_jis, not '{}'", encoding));
  }
  return converter;
}

std::string decode(std::string_view bytes, const Path& path, const std::string& encoding,
                   std::string_view advice) {
  if (const std::string kind = recognize_stray_file(bytes); !bytes.empty() && !kind.empty())
    reject_file(path, "is not plain text: it is " + kind);
  const char* marked = marked_encoding(bytes);
  const char* name = marked != nullptr ? marked : encoding.c_str();
  std::string text;
  text.reserve(bytes.size());
  const bool is_valid = Transcoder(name).append(bytes, true, text);
  if (text.find('\0') != std::string::npos)
    reject_file(path, fmt::format("is not text in {}: it holds zero bytes; {}", name, advice));
  if (!is_valid) {
    reject_file(path, fmt::format("line {}: the text is not valid {}; {}",
                                  std::count(text.begin(), text.end(), '\n') + 1, name,
                                  marked != nullptr ? "it is damaged or cut off" : advice));
  }
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return text;
}

}  // namespace

struct Transcoder::State {
  icu::LocalUConverterPointer from;
  icu::LocalUConverterPointer to = strict_converter("UTF-8");
  std::array<UChar, 1024> pivot{};
  UChar* pivot_source = pivot.data();
  UChar* pivot_target = pivot.data();
};

Transcoder::Transcoder(const char* encoding) : state_(std::make_unique<State>()) {
  state_->from = strict_converter(encoding);
}

Transcoder::~Transcoder() = default;

bool Transcoder::append(std::string_view bytes, bool ends_text, std::string& text) {
  // ICU takes less than 2 GiB in one call, so the text is converted in pieces.
  constexpr std::size_t kPieceBytes = 1 << 16;
  State& state = *state_;
  std::array<char, kPieceBytes> piece{};
  // ICU refuses a null pointer even to no bytes.
  if (bytes.empty()) bytes = "";
  for (bool is_done = false; !is_done;) {
    const char* source = bytes.data();
    char* target = piece.data();
    const bool is_last = bytes.size() <= kPieceBytes;
    UErrorCode status = U_ZERO_ERROR;
    ucnv_convertEx(state.to.getAlias(), state.from.getAlias(), &target, piece.data() + piece.size(),
                   &source, source + std::min(bytes.size(), kPieceBytes), state.pivot.data(),
                   &state.pivot_source, &state.pivot_target,
                   state.pivot.data() + state.pivot.size(), 0,
                   static_cast<UBool>(is_last && ends_text), &status);
    text.append(piece.data(), target);
    bytes.remove_prefix(source - bytes.data());
    if (status == U_BUFFER_OVERFLOW_ERROR) continue;
    if (status > U_ZERO_ERROR) return false;
    is_done = is_last;
  }
  return true;
}

const char* marked_encoding(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  const std::string start(bytes.substr(0, 4));
  return ucnv_detectUnicodeSignature(start.c_str(), static_cast<std::int32_t>(start.size()),
                                     nullptr, &status);
}

std::string decode_text(std::string_view bytes, const Path& path) {
  return decode(bytes, path, "UTF-8",
                "this file takes no --encoding, so save it as UTF-8, as "
                "`iconv -f windows-1252 -t utf-8` does");
}

std::string decode_data(std::string_view bytes, const Path& path, const std::string& encoding) {
  return decode(bytes, path, encoding,
                "save it as UTF-8 (in Excel, \"CSV UTF-8\"), or name its encoding, as with "
                "--encoding windows-1252");
}

}  // namespace halay

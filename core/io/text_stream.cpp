#include "core/io/text_stream.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/base/log.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr unsigned kPieceBytes = 1 << 20;
constexpr std::string_view kAdvice =
    "save it as UTF-8, or name its encoding, as with --encoding windows-1252";

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

TextStream::TextStream(Path path, std::string encoding)
    : path_(std::move(path)),
      encoding_(std::move(encoding)),
      file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) reject_file(path_, "cannot open: " + last_error());
}

std::int64_t TextStream::position_bytes() const {
  return std::max<std::int64_t>(gzoffset(file_.get()), 0);
}

void TextStream::read_piece() {
  // A folder may hold a million short texts, so the first piece is small.
  const unsigned wanted = transcoder_ ? kPieceBytes : kPieceBytes / 64;
  piece_.resize(wanted);
  const int count = gzread(file_.get(), piece_.data(), wanted);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) reject_file(path_, "cannot read: " + last_error());
  if (status != Z_OK || count < 0) reject_file(path_, "is gzipped, and damaged or cut off");
  piece_.resize(count);
  has_ended_ = piece_.size() < wanted;
}

void TextStream::start() {
  const std::string kind = piece_.empty() ? "" : recognize_stray_file(piece_);
  if (kind.starts_with("an HTML")) {
    log::warning(fmt::format("{} looks like {}", path_.string(), kind));
  } else if (!kind.empty()) {
    reject_file(path_, "is not plain text: it is " + kind);
  }
  if (const char* marked = marked_encoding(piece_)) encoding_ = marked;
  transcoder_.emplace(encoding_.c_str());
}

bool TextStream::append_to(std::string& text) {
  if (has_ended_) return false;
  read_piece();
  const bool is_first = !transcoder_;
  if (is_first) start();
  const std::size_t before = text.size();
  const bool is_valid = transcoder_->append(piece_, has_ended_, text);
  const std::string_view added = std::string_view(text).substr(before);
  // A text may hold a few zero bytes, but many come from UTF-16 without a mark, or from numbers.
  if (is_first && std::count(added.begin(), added.end(), '\0') > std::ssize(added) / 4 + 1) {
    reject_file(path_,
                fmt::format("is not text in {}: it holds many zero bytes; {}", encoding_, kAdvice));
  }
  line_ += std::count(added.begin(), added.end(), '\n');
  if (!is_valid) {
    reject_file(path_,
                fmt::format("line {}: the text is not valid {}; {}", line_, encoding_, kAdvice));
  }
  if (is_first && added.starts_with("\uFEFF")) text.erase(before, 3);
  return true;
}

}  // namespace halay

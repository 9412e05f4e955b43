#include "core/data/readers/readers.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/archive.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/text.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

RawData read_content(std::string bytes, const Path& path, const Request& request) {
  if (bytes.starts_with("\x93NUMPY"))
    return read_arrays({{path.filename().string(), std::move(bytes)}}, path.parent_path(), request);
  if (bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    reject_file(path,
                "is a pickle, which is never read since it can run code; save it with numpy.savez");
  }
  if (bytes.starts_with(std::string_view("\0\0\x08", 3)))
    reject_file(path, "is one IDX file; give the folder that holds them");
  if (bytes.empty()) reject_file(path, "is empty");
  return request.options.input == InputKind::kWords ? read_words(std::move(bytes), path, request)
                                                    : read_table(std::move(bytes), path, request);
}

RawData read_packed(const Path& path, const Request& request) {
  std::string other;
  Members members = unpack(path, [&](const std::string& name) {
    if (name.empty() || name.ends_with(".npy") || is_cifar_member(name)) return true;
    if (other.empty() || is_cifar_pickle(name) || name == "workbook.xml") other = name;
    return false;
  });
  if (members.empty()) {
    if (is_cifar_pickle(other))
      reject_file(path, "holds CIFAR as pickles, which are never read; take its binary version");
    if (other == "workbook.xml") reject_file(path, "is a spreadsheet; save it as CSV");
    reject_file(path, "is an archive without arrays or CIFAR batches; unpack it first");
  }
  const std::string first = members.begin()->first;
  if (first.empty()) return read_content(std::move(members[first]), path, request);
  return first.ends_with(".npy") ? read_arrays(std::move(members), path, request)
                                 : read_cifar(std::move(members), path, request);
}

RawData read_folder(const Path& folder, const Request& request) {
  for (const auto read : {read_idx_folder, read_cifar_folder, read_image_folder}) {
    if (std::optional<RawData> data = read(folder, request)) return std::move(*data);
  }
  // A download or an unpacking tool often leaves the data as the only entry of a folder.
  const Listing listing = list_folder(folder);
  if (listing.files.size() + listing.folders.size() == 1) {
    const Path& only = listing.files.empty() ? listing.folders[0] : listing.files[0];
    if (!std::filesystem::is_symlink(only)) return read_any(only, request);
  }
  reject_file(folder, "holds no IDX files, CIFAR batches or folders of images");
}

RawData read_by_content(const Path& path, const Request& request) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) reject_file(path, "cannot open: " + error.message());
  if (std::filesystem::is_directory(status)) return read_folder(path, request);
  if (!std::filesystem::is_regular_file(status))
    reject_file(path, "is neither a file nor a folder");

  const std::string start = first_bytes(path, 512);
  if (is_archive(path)) return read_packed(path, request);
  if (is_image(start)) return read_one_image(path, request);
  if (lower_case(path.extension().string()) == ".txt" &&
      request.options.input == InputKind::kImages &&
      start.find_first_of("0123456789") == std::string::npos) {
    reject_file(path, "is a text, but the model takes images");
  }
  return read_content(read_file(path, kLargestFileBytes), path, request);
}

RawData read_within_memory(const Path& path, const Request& request) {
  try {
    return read_by_content(path, request);
  } catch (const std::bad_alloc&) {
    reject_too_large(path);
  }
}

}  // namespace

RawData read_any(const Path& path, const Request& request) {
  RawData data = read_within_memory(path, request);
  if (request.options.input == InputKind::kWords && as_text(*data.first().samples) == nullptr)
    reject_file(path, "is not a text, which the model takes");
  return data;
}

Listing list_folder(const Path& folder) {
  Listing listing;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.')) listing.hidden.push_back(entry.path());
    if (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir") continue;
    // A broken link is listed as a file, so that a later error can name it.
    std::error_code ignored;
    (entry.is_directory(ignored) ? listing.folders : listing.files).push_back(entry.path());
  }
  if (error) reject_file(folder, "cannot list: " + error.message());
  const auto by_name = [](const Path& left, const Path& right) {
    return left.native() < right.native();
  };
  std::sort(listing.files.begin(), listing.files.end(), by_name);
  std::sort(listing.folders.begin(), listing.folders.end(), by_name);
  return listing;
}

}  // namespace halay::readers

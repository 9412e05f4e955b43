#include "core/data/readers/readers.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/archive.h"
#include "core/data/readers/held_data.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/image_layout.h"
#include "core/data/readers/npy.h"
#include "core/data/readers/shards.h"
#include "core/data/readers/text.h"
#include "core/data/split_names.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

bool is_hdf5(std::string_view start) {
  // MATLAB puts 512 bytes of its own before the signature.
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1A\n";
  return start.starts_with(kSignature) ||
         (start.size() > 512 && start.substr(512).starts_with(kSignature));
}

/// A CSV file may start with the same four letters, but no control character follows them there.
bool is_parquet(std::string_view start) { return start.starts_with("PAR1\x15"); }

RawData read_content(std::string bytes, const Path& path, const Request& request) {
  if (bytes.starts_with(kNpyMagic))
    return read_arrays({{path.filename().string(), std::move(bytes)}}, path.parent_path(), request);
  if (bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    reject_file(path,
                "is a pickle, which is never read since it can run code; save it with numpy.savez");
  }
  if (bytes.starts_with(std::string_view("\0\0\x08", 3)))
    reject_file(path, "is one IDX file; give the folder that holds them");
  if (is_hdf5(bytes) || is_parquet(bytes))
    reject_file(path, "is a compressed HDF5 or Parquet file; unpack it first");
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

/// Reads a folder of shards, arrays or Parquet files. Class folders of images come before those.
std::optional<RawData> read_folder_of_files(const Path& folder, const Request& request) {
  std::map<std::string, std::vector<Path>> by_type;
  bool is_top = true;
  const bool has_no_images = walk(folder, [&](const Listing& listing) {
    // A lone subfolder that names no split only wraps the data, which is then read by itself.
    if (is_top && listing.files.empty() && listing.folders.size() == 1 &&
        role_in(listing.folders[0].filename()) == Role::kUnnamed)
      return false;
    const bool may_be_samples = !std::exchange(is_top, false) || !request.labels;
    for (const Path& file : listing.files) {
      const std::string name = lower_case(file.filename().string());
      const bool is_tar =
          name.ends_with(".tar") || name.ends_with(".tar.gz") || name.ends_with(".tgz");
      const std::string type = is_tar ? ".tar" : Path(name).extension().string();
      if (type == ".tar" || type == ".npy" || type == ".parquet") {
        by_type[type].push_back(file);
      } else if (may_be_samples && is_meant_as_image(file)) {
        return false;
      }
    }
    return true;
  });
  if (!has_no_images) return std::nullopt;
  if (const std::vector<Path>& tars = by_type[".tar"]; !tars.empty() && is_shard(tars[0], false))
    return read_shards(tars, folder, request);
  if (!by_type[".npy"].empty()) return read_array_files(by_type[".npy"], folder, request);
  if (by_type[".parquet"].empty()) return std::nullopt;
  for (const Path& part : by_type[".parquet"]) {
    if (part.lexically_relative(folder).has_parent_path())
      reject_file(part,
                  "lies in a subfolder, whose name may be a column; give the folder that holds the "
                  "parts themselves");
    if (role_in(part.filename()) != role_in(by_type[".parquet"][0].filename()))
      reject_file(folder,
                  "holds Parquet files of several splits; give them to --data, --validation-data "
                  "and --test-data");
  }
  return read_parquet(by_type[".parquet"], folder, request);
}

RawData read_folder(const Path& folder, const Request& request) {
  for (const auto read :
       {read_idx_folder, read_cifar_folder, read_folder_of_files, read_image_folder}) {
    if (std::optional<RawData> data = read(folder, request)) return std::move(*data);
  }
  // A download or an unpacking tool often leaves the data as the only entry of a folder.
  const Listing listing = list_folder(folder);
  if (listing.files.size() + listing.folders.size() == 1) {
    const Path& only = listing.files.empty() ? listing.folders[0] : listing.files[0];
    if (!std::filesystem::is_symlink(only)) return read_any(only, request);
  }
  reject_file(
      folder,
      "holds no IDX files, CIFAR batches, folders of images, .npy files, shards or Parquet files");
}

RawData read_by_content(const Path& path, const Request& request) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (const std::vector<Path> shards = error ? expand_range(path) : std::vector<Path>();
      !shards.empty())
    return read_shards(shards, shards[0].parent_path(), request);
  if (error) reject_file(path, "cannot open: " + error.message());
  if (std::filesystem::is_directory(status)) return read_folder(path, request);
  if (!std::filesystem::is_regular_file(status))
    reject_file(path, "is neither a file nor a folder");

  const std::string start = first_bytes(path, 1024);
  if (start.starts_with(kNpyMagic)) return read_array_files({path}, path.parent_path(), request);
  if (is_hdf5(start)) return read_hdf5(path, request);
  if (is_parquet(start)) return read_parquet({path}, path, request);
  if (is_archive(path)) {
    const bool is_tar = path.extension() == ".tar" || path.stem().extension() == ".tar";
    return is_tar && is_shard(path, request.labels)
               ? read_shards({path}, path.parent_path(), request)
               : read_packed(path, request);
  }
  if (is_image(start)) return read_one_image(path, request);
  if (lower_case(path.extension().string()) == ".txt" &&
      request.options.input == InputKind::kImages && start.find_first_of("0123456789") >= 512) {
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
  RawData data = request.held != nullptr ? read_held(*request.held, request)
                                         : read_within_memory(path, request);
  if (request.options.input == InputKind::kWords &&
      (!data.first().samples || as_text(*data.first().samples) == nullptr))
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

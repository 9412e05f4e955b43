#include "launcher/search/packed_folder.h"

#include "core/base/text.h"
#include "core/io/atomic_file.h"

namespace halay::search {

namespace fs = std::filesystem;

// Each file is its name, a NUL, its size, a NUL and its content.

std::string pack_folder(const Path& folder) {
  std::string packed;
  if (!fs::exists(folder)) return packed;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const std::string content = read_file(entry.path(), std::int64_t{1} << 40);
    packed += entry.path().lexically_relative(folder).string() + '\0';
    packed += std::to_string(content.size()) + '\0';
    packed += content;
  }
  return packed;
}

void unpack_folder(std::string_view packed, const Path& folder) {
  const auto take_field = [&] {
    const std::string field(packed.substr(0, packed.find('\0')));
    packed.remove_prefix(field.size() + 1);
    return field;
  };
  // The earlier content stays until the new one is whole.
  const Path partial = folder.string() + std::string(AtomicFile::kPartialSuffix);
  fs::remove_all(partial);
  make_folder(partial);
  while (!packed.empty()) {
    const Path path = partial / take_field();
    const std::size_t size = std::stoull(take_field());
    make_folder(path.parent_path());
    replace_file(path, packed.substr(0, size));
    packed.remove_prefix(size);
  }
  fs::remove_all(folder);
  fs::rename(partial, folder);
}

}  // namespace halay::search

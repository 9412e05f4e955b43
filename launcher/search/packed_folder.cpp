#include "launcher/search/packed_folder.h"

#include "core/io/atomic_file.h"

namespace halay::search {

namespace fs = std::filesystem;

// An entry has its name, its type, its permissions and its content's size, each ended by a NUL, and
// then the content. That of a link is its target.

std::string pack_folder(const Path& folder) {
  std::string packed;
  if (!fs::exists(folder)) return packed;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::file_status status = entry.symlink_status();
    std::string content;
    if (fs::is_symlink(status)) content = fs::read_symlink(entry.path());
    if (fs::is_regular_file(status)) content = read_file(entry.path(), std::int64_t{1} << 40);
    for (const std::string& field :
         {entry.path().lexically_relative(folder).string(),
          std::to_string(static_cast<int>(status.type())),
          std::to_string(static_cast<int>(status.permissions())), std::to_string(content.size())})
      packed += field + '\0';
    packed += content;
  }
  return packed;
}

void unpack_folder(std::string_view packed, const Path& folder) {
  const auto take_field = [&] {
    std::string field(packed.substr(0, packed.find('\0')));
    packed.remove_prefix(field.size() + 1);
    return field;
  };
  // The earlier content stays until the new one is whole.
  const Path partial = folder.parent_path() / ('.' + folder.filename().string() + ".partial");
  const Path earlier = Path(partial).replace_extension("earlier");
  for (const Path& leftover : {partial, earlier}) fs::remove_all(leftover);
  make_folder(partial);
  while (!packed.empty()) {
    const Path path = partial / take_field();
    const auto type = static_cast<fs::file_type>(std::stoi(take_field()));
    const auto permissions = static_cast<fs::perms>(std::stoi(take_field()));
    const std::size_t size = std::stoull(take_field());
    if (type == fs::file_type::directory) make_folder(path);
    if (type == fs::file_type::symlink) fs::create_symlink(packed.substr(0, size), path);
    if (type == fs::file_type::regular) {
      replace_file(path, packed.substr(0, size));
      fs::permissions(path, permissions);
    }
    packed.remove_prefix(size);
  }
  if (fs::exists(folder)) fs::rename(folder, earlier);
  fs::rename(partial, folder);
  fs::remove_all(earlier);
}

}  // namespace halay::search

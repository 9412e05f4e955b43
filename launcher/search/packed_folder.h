#pragma once

#include <string>
#include <string_view>

#include "halay/base/path.h"

// A trial's folder travels in this form to and from a host that cannot see the search's folder.
namespace halay::search {

/// Returns the files, folders and links below `folder` as one text. A missing folder has none.
std::string pack_folder(const Path& folder);

/// Makes `folder` hold just the files of `packed`. Throws Error if it cannot be written.
void unpack_folder(std::string_view packed, const Path& folder);

}  // namespace halay::search

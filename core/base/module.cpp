#include "core/base/module.h"

#include <dlfcn.h>

#include <sstream>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace halay {
namespace {

std::string own_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&module_symbol), &library);
  return Path(library.dli_fname).parent_path().string();
}

}  // namespace

void* module_symbol(const std::string& name, const char* symbol, std::string_view needs) {
  const std::string file = fmt::format("libhalay_{}.so", name);
  const std::string search_path = environment_text("HALAY_MODULE_PATH").value_or(own_folder());
  std::istringstream folders(search_path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    const Path path = Path(folder) / file;
    if (std::error_code ignored; folder.empty() || !std::filesystem::exists(path, ignored))
      continue;
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* address = module != nullptr ? dlsym(module, symbol) : nullptr;
    if (address == nullptr)
      throw Unavailable(fmt::format("{} cannot be loaded: {}", file, dlerror()));
    return address;
  }
  throw Unavailable(fmt::format("{} is not in {}; it is built only where {} are found", file,
                                search_path, needs));
}

}  // namespace halay

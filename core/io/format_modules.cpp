#include "core/base/files.h"
#include "core/base/module.h"
#include "core/base/text.h"
#include "core/io/hdf5_file.h"
#include "core/io/parquet_file.h"

namespace halay {
namespace {

void* load(const std::string& module, const Path& file, std::string_view format,
           std::string_view setup) {
  try {
    return module_symbol(module, ("halay_" + module).c_str(),
                         fmt::format("the libraries for {}", format));
  } catch (const Unavailable& error) {
    reject_file(file,
                fmt::format("is {}, but {}; run {}, and build again", format, error.what(), setup));
  }
}

}  // namespace

const hdf5::Library& hdf5::library(const Path& file) {
  return *reinterpret_cast<const Library* (*)()>(load("hdf5", file, "HDF5", "scripts/setup"))();
}

parquet::Cells parquet::read(const std::vector<Path>& parts) {
  Cells cells;
  reinterpret_cast<void (*)(const std::vector<Path>&, Cells&)>(
      load("parquet", parts[0], "Parquet", "scripts/setup --parquet"))(parts, cells);
  return cells;
}

}  // namespace halay

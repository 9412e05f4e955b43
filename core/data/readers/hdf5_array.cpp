#include "core/data/readers/hdf5_array.h"

#include "core/data/readers/block_cache.h"

namespace halay::readers {
namespace {

class LibraryArray final : public Array {
 public:
  LibraryArray(hdf5::Dataset dataset, const Path& file, const std::string& name)
      : Array(file / name, dataset.layout), dataset_(std::move(dataset)), file_(file) {}

  Path file() const override { return file_; }
  void read_items(Range rows, std::byte* items) const override { dataset_.read(rows, items); }

  std::vector<std::string> texts() const override {
    std::vector<std::string> all = dataset_.texts();
    for (std::string& text : all) text = as_label(text);
    return all;
  }

 private:
  hdf5::Dataset dataset_;
  Path file_;
};

}  // namespace

ArrayPointer hdf5_array(hdf5::Dataset dataset, const Path& file, const std::string& name) {
  // The library serves one thread at a time, so plain items are read past it.
  if (dataset.offset) return array_in_file(file, file / name, dataset.layout, {*dataset.offset});
  return with_block_cache(std::make_shared<LibraryArray>(std::move(dataset), file, name));
}

}  // namespace halay::readers

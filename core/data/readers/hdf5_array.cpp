#include "core/data/readers/hdf5_array.h"

#include "core/data/readers/block_cache.h"

namespace halay::readers {
namespace {

class LibraryArray final : public Array {
 public:
  LibraryArray(hdf5::Dataset dataset, const Path& name)
      : Array(name, dataset.layout), dataset_(std::move(dataset)) {}

  Path file() const override { return dataset_.file; }
  bool has_other_files() const override { return dataset_.has_other_files; }
  void read_items(Range rows, std::byte* items) const override { dataset_.read(rows, items); }

  std::vector<std::string> texts() const override {
    std::vector<std::string> all = dataset_.texts();
    for (std::string& text : all) text = as_label(text);
    return all;
  }

 private:
  hdf5::Dataset dataset_;
};

}  // namespace

ArrayPointer hdf5_array(hdf5::Dataset dataset, const Path& name) {
  // The library serves one thread at a time, so plain items are read past it.
  if (dataset.offset) return array_in_file(dataset.file, name, dataset.layout, {*dataset.offset});
  return with_block_cache(std::make_shared<LibraryArray>(std::move(dataset), name));
}

}  // namespace halay::readers

#include "core/data/open.h"

#include "core/base/text.h"
#include "core/data/idx_folder.h"

namespace halay {
namespace {

IdxFolder recognize(const Path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) reject_file(path, "cannot open: " + error.message());
  if (!std::filesystem::is_directory(status)) {
    reject_file(path, "is a file; give the folder that holds the IDX files");
  }
  IdxFolder folder = find_idx_files(path);
  if (!folder.train && !folder.test) {
    reject_file(path, "holds no IDX files, such as train-images-idx3-ubyte or its .gz");
  }
  return folder;
}

DataSplits split(const IdxPair& files, std::int64_t classes) {
  const DatasetPointer all = read_idx_pair(files, classes);
  if (all->size() < 2) reject_file(files.images, "holds one image, so none can be held out");
  return hold_out_tenth(all);
}

}  // namespace

DataSplits open_data(const Path& path, const DataOptions& options) {
  IdxFolder folder = recognize(path);
  if (!folder.train) reject_file(path, "holds a test split, but no train-images-idx3-ubyte");
  if (options.test_data) {
    const IdxFolder other = recognize(*options.test_data);
    folder.test = other.test ? other.test : other.train;
  }
  if (!folder.test) return split(*folder.train, options.classes);

  DataSplits splits{read_idx_pair(*folder.train, options.classes),
                    read_idx_pair(*folder.test, options.classes)};
  if (splits.test->sample_shape() != splits.train->sample_shape()) {
    reject_file(folder.test->images,
                fmt::format("its images are {}, but the training images are {}",
                            shape_text(splits.test->sample_shape()),
                            shape_text(splits.train->sample_shape())));
  }
  return splits;
}

DataSplits open_test_data(const Path& path, std::int64_t classes) {
  const IdxFolder folder = recognize(path);
  if (folder.test) return {.test = read_idx_pair(*folder.test, classes)};
  return split(folder.train.value(), classes);
}

}  // namespace halay

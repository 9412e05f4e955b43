#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/io/array_layout.h"
#include "halay/base/data_type.h"
#include "halay/base/path.h"
#include "halay/base/range.h"

// The HDF5 library lies behind this interface, in a module that is loaded on first use. Any thread
// may call it.
namespace halay::hdf5 {

struct Dataset {
  ArrayLayout layout;
  /// The file that holds the dataset, which a link may have led to.
  Path file;
  /// Whether its items lie in yet other files, as those of a virtual dataset do.
  bool has_other_files = false;
  /// If the items lie one after another in `file`, they start at this byte.
  std::optional<std::int64_t> offset;
  /// Reads some rows as the file stores their items. It is set unless the items are text.
  std::function<void(Range, std::byte*)> read;
  std::function<std::vector<std::string>()> texts;
};

class Reader {
 public:
  virtual ~Reader() = default;
  /// Returns the path of everything in the file, such as "train/x".
  virtual std::vector<std::string> names() const = 0;
  /// Throws InputError unless `name` is an array of real numbers or of texts that can be read.
  virtual Dataset open(const std::string& name) const = 0;
};

class Writer {
 public:
  virtual ~Writer() = default;
  virtual void add_array(const std::string& name, const Shape& shape, DataType type) = 0;
  virtual void write(const std::string& name, Range rows, const std::byte* items) = 0;
  virtual void add_texts(const std::string& name, const std::vector<std::string>& texts) = 0;
  virtual void close() = 0;
};

struct Library {
  std::unique_ptr<Reader> (*open)(const Path& path);
  /// Errors name `shown`, and not `path`.
  std::unique_ptr<Writer> (*create)(const Path& path, const Path& shown);
};

/// Throws an InputError that names `file` if halay was built without HDF5.
const Library& library(const Path& file);

}  // namespace halay::hdf5

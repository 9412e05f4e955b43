#include <hdf5.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/hdf5_file.h"
#include "halay/base/errors.h"

namespace halay::hdf5 {
namespace {

/// Most builds of HDF5 are not thread-safe, so each use of it holds this lock.
class Lock {
 public:
  Lock() { H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr); }

 private:
  static inline std::recursive_mutex mutex;
  std::lock_guard<std::recursive_mutex> held_{mutex};
};

/// Owns an id of any kind.
class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id() {
    const Lock lock;
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): the C API takes it

 private:
  hid_t id_;
};

/// Returns the innermost cause of the call that has just failed.
std::string last_cause() {
  std::string cause = "unknown error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return herr_t{0};
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  return cause.substr(0, cause.find('\n'));
}

template <class Status>
Status check_read(Status status, const Path& name) {
  if (status >= 0) return status;
  const std::string cause = last_cause();
  reject_file(name, fmt::format("cannot be read as HDF5: {}{}", cause,
                                cause.find("version number") == std::string::npos
                                    ? ""
                                    : "; if it is newer than " H5_PACKAGE_STRING
                                      ", save it without libver='latest'"));
}

hid_t reading_access() {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  // Many cluster file systems have no locks, which is no reason not to read.
  H5Pset_file_locking(access, true, true);
  return access;
}

/// Selects `rows` of a dataset, and calls `transfer(memory's space, file's space)`.
template <class Transfer>
herr_t on_rows(hid_t dataset, Range rows, const Transfer& transfer) {
  const Id stored(H5Dget_space(dataset));
  std::array<hsize_t, H5S_MAX_RANK> start{static_cast<hsize_t>(rows.begin)};
  std::array<hsize_t, H5S_MAX_RANK> count{};
  const int rank = H5Sget_simple_extent_dims(stored, count.data(), nullptr);
  count[0] = rows.size();
  H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
  return transfer(Id(H5Screate_simple(rank, count.data(), nullptr)), stored);
}

/// h5py stores booleans as an enumeration, whose base is an integer.
void describe_items(hid_t type, const Path& name, ArrayLayout& layout) {
  const H5T_class_t type_class = H5Tget_class(type);
  if (type_class == H5T_ENUM) return describe_items(Id(H5Tget_super(type)), name, layout);
  const std::size_t bytes = H5Tget_size(type);
  layout.item_bytes = static_cast<std::int64_t>(bytes);
  layout.big_endian = type_class != H5T_STRING && H5Tget_order(type) == H5T_ORDER_BE;
  const bool is_usual = std::has_single_bit(bytes) && bytes <= 8;
  // bfloat16 has the size of float16, and another bias.
  const bool is_ieee =
      type_class == H5T_FLOAT && (bytes > 2 || (bytes == 2 && H5Tget_ebias(type) == 15));
  if (type_class == H5T_STRING) {
    layout.kind = 'S';
  } else if (type_class == H5T_INTEGER && is_usual) {
    layout.kind = H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i';
  } else if (!is_ieee || !is_usual) {
    reject_file(name, "holds neither real numbers nor text; save a plain array");
  }
}

void require_filters(hid_t creation, const Path& name) {
  for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
    std::array<char, 64> filter{};
    const H5Z_filter_t id = H5Pget_filter2(creation, index, nullptr, nullptr, nullptr,
                                           filter.size() - 1, filter.data(), nullptr);
    if (H5Zfilter_avail(id) > 0) continue;
    reject_file(name, fmt::format("is compressed with {} (filter {}), which this HDF5 lacks; save "
                                  "it with gzip or without "
                                  "compression, or name the filter's plugin in HDF5_PLUGIN_PATH",
                                  filter.data(), id));
  }
}

/// Calls one of HDF5's functions that copy a name into a buffer.
template <class Copy>
std::string name_from(const Copy& copy) {
  std::string name(std::max<ssize_t>(copy(nullptr, 0), 0), '\0');
  copy(name.data(), name.size() + 1);
  return name;
}

/// Returns whether HDF5 finds `dataset` in `source`, by its rules for a virtual dataset in
/// `folder`.
bool finds_source(const Path& source, const std::string& dataset, const Path& folder) {
  std::vector<Path> folders{"", folder};
  for (const std::string& prefix :
       split_list(environment_text("HDF5_VDS_PREFIX").value_or(""), ':'))
    folders.emplace_back(prefix.starts_with("${ORIGIN}")
                             ? folder.native() + prefix.substr(prefix.find('}') + 1)
                             : prefix);
  std::vector<Path> places{source};
  for (const Path& each : folders)
    places.push_back(each / (source.is_absolute() ? source.filename() : source));
  return std::any_of(places.begin(), places.end(), [&](const Path& place) {
    const Id file(H5Fopen(place.c_str(), H5F_ACC_RDONLY, Id(reading_access())));
    return file >= 0 && Id(H5Dopen2(file, dataset.c_str(), H5P_DEFAULT)) >= 0;
  });
}

/// HDF5 gives zeros, without an error, for the part of a virtual dataset whose source is missing.
void require_sources(hid_t creation, const Path& file, const Path& name) {
  std::size_t count = 0;
  if (H5Pget_layout(creation) == H5D_VIRTUAL) H5Pget_virtual_count(creation, &count);
  for (std::size_t index = 0; index < count; ++index) {
    const std::string source = name_from(std::bind_front(H5Pget_virtual_filename, creation, index));
    const std::string dataset =
        name_from(std::bind_front(H5Pget_virtual_dsetname, creation, index));
    // A name with %b is a pattern, and the dataset ends where its files do.
    if ((source + dataset).find('%') != std::string::npos ||
        finds_source(source == "." ? file : Path(source), dataset, file.parent_path()))
      continue;
    reject_file(name, fmt::format("is a virtual dataset, and its source {} in {} cannot be opened",
                                  printable(dataset), printable(source)));
  }
}

/// A compressed chunk is unpacked whole. One that holds only parts of rows takes a read for each
/// part.
std::int64_t block_rows_of(hid_t creation, const Shape& shape) {
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  if (H5Pget_layout(creation) != H5D_CHUNKED ||
      H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data()) < 1)
    return 1;
  bool has_whole_rows = true;
  for (std::size_t axis = 1; axis < shape.size(); ++axis)
    has_whole_rows &= std::cmp_greater_equal(chunk[axis], shape[axis]);
  return has_whole_rows && H5Pget_nfilters(creation) == 0 ? 1 : static_cast<std::int64_t>(chunk[0]);
}

std::vector<std::string> read_texts(hid_t dataset, std::int64_t count, const Path& name) {
  const Lock lock;
  const Id type(H5Dget_type(dataset));
  std::vector<std::string> texts;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> items(count);
    check_read(
        H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(items.data())),
        name);
    for (char* item : items) {
      texts.emplace_back(item != nullptr ? item : "");
      H5free_memory(item);
    }
    return texts;
  }
  const std::size_t width = H5Tget_size(type);
  std::string items(count * width, '\0');
  check_read(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, items.data()), name);
  for (std::size_t at = 0; at < items.size(); at += width) texts.push_back(items.substr(at, width));
  return texts;
}

class FileReader final : public Reader {
 public:
  explicit FileReader(Path path) : path_(std::move(path)), file_(open_file(path_)) {}

  std::vector<std::string> names() const override {
    const Lock lock;
    std::vector<std::string> found;
    const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
      return herr_t{0};
    };
    check_read(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, add, &found), path_);
    return found;
  }

  Dataset open(const std::string& inner) const override {
    const Lock lock;
    const Path name = path_ / inner;
    // Without its cache of chunks, HDF5 reads only the bytes that are asked for.
    const Id access(H5Pcreate(H5P_DATASET_ACCESS));
    H5Pset_chunk_cache(access, 0, 0, H5D_CHUNK_CACHE_W0_DEFAULT);
    const auto id = std::make_shared<Id>(check_read(H5Dopen2(file_, inner.c_str(), access), name));
    const auto type = std::make_shared<Id>(H5Dget_type(*id));
    const Id creation(H5Dget_create_plist(*id));
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    const int rank =
        check_read(H5Sget_simple_extent_dims(Id(H5Dget_space(*id)), extents.data(), nullptr), name);

    Dataset dataset{{.shape = Shape(extents.begin(), extents.begin() + rank)}};
    dataset.file = name_from(std::bind_front(H5Fget_name, hid_t{*id}));
    require_sources(creation, dataset.file, name);
    dataset.has_other_files =
        H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) > 0;
    describe_items(*type, name, dataset.layout);
    require_filters(creation, name);
    H5D_space_status_t status{};
    if (H5Dget_space_status(*id, &status) >= 0 && status == H5D_SPACE_STATUS_NOT_ALLOCATED &&
        !dataset.has_other_files)
      reject_file(name, "is empty: nothing was ever written to it");
    if (dataset.layout.kind == 'S') {
      dataset.texts = [id, name, shape = dataset.layout.shape] {
        return read_texts(*id, element_count(shape), name);
      };
      return dataset;
    }
    dataset.layout.block_rows = block_rows_of(creation, dataset.layout.shape);
    if (const haddr_t offset = H5Dget_offset(*id);
        offset != HADDR_UNDEF && !dataset.has_other_files)
      dataset.offset = static_cast<std::int64_t>(offset);
    dataset.read = [id, type, name](Range rows, std::byte* items) {
      const Lock reading;
      on_rows(*id, rows, [&](hid_t memory, hid_t stored) {
        return check_read(H5Dread(*id, *type, memory, stored, H5P_DEFAULT, items), name);
      });
    };
    return dataset;
  }

 private:
  static hid_t open_file(const Path& path) {
    const Lock lock;
    return check_read(H5Fopen(path.c_str(), H5F_ACC_RDONLY, Id(reading_access())), path);
  }

  Path path_;
  Id file_;
};

class FileWriter final : public Writer {
 public:
  FileWriter(const Path& path, Path shown) : shown_(std::move(shown)) {
    const Lock lock;
    const Id access(H5Pcreate(H5P_FILE_ACCESS));
    H5Pset_file_locking(access, false, true);
    file_ =
        std::make_unique<Id>(check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)));
  }

  void add_array(const std::string& name, const Shape& shape, DataType type) override {
    const Lock lock;
    add(name, shape, type == DataType::kInt32 ? H5T_NATIVE_INT32 : H5T_NATIVE_FLOAT);
  }

  void write(const std::string& name, Range rows, const std::byte* items) override {
    const Lock lock;
    const Id& dataset = datasets_.at(name);
    on_rows(dataset, rows, [&](hid_t memory, hid_t stored) {
      return check(H5Dwrite(dataset, Id(H5Dget_type(dataset)), memory, stored, H5P_DEFAULT, items));
    });
  }

  void add_texts(const std::string& name, const std::vector<std::string>& texts) override {
    const Lock lock;
    const Id type(H5Tcopy(H5T_C_S1));
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    add(name, {std::ssize(texts)}, type);
    std::vector<const char*> items;
    items.reserve(texts.size());
    for (const std::string& text : texts) items.push_back(text.c_str());
    write(name, {0, std::ssize(texts)}, reinterpret_cast<const std::byte*>(items.data()));
  }

  void close() override {
    const Lock lock;
    check(H5Fflush(*file_, H5F_SCOPE_GLOBAL));
    datasets_.clear();
    file_.reset();
  }

 private:
  template <class Status>
  Status check(Status status) const {
    if (status < 0) throw Error(fmt::format("{}: cannot write: {}", shown_.string(), last_cause()));
    return status;
  }

  void add(const std::string& name, const Shape& shape, hid_t type) {
    const std::vector<hsize_t> extents(shape.begin(), shape.end());
    const Id space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
    // Without times, the same predictions give the same bytes.
    const Id creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_obj_track_times(creation, false);
    datasets_.try_emplace(name, check(H5Dcreate2(*file_, name.c_str(), type, space, H5P_DEFAULT,
                                                 creation, H5P_DEFAULT)));
  }

  Path shown_;
  std::unique_ptr<Id> file_;
  std::map<std::string, Id> datasets_;
};

}  // namespace

extern "C" const Library* halay_hdf5() {
  static const Library library{[](const Path& path) -> std::unique_ptr<Reader> {
                                 return std::make_unique<FileReader>(path);
                               },
                               [](const Path& path, const Path& shown) -> std::unique_ptr<Writer> {
                                 return std::make_unique<FileWriter>(path, shown);
                               }};
  return &library;
}

}  // namespace halay::hdf5

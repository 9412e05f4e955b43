#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <utility>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/parquet_file.h"

namespace halay::parquet {
namespace {

void append_quoted(std::string_view cell, std::string& text) {
  text += '"';
  for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
  text += '"';
}

/// Arrow writes as many digits of a second as the column's unit has. Libraries differ in that unit.
std::string without_idle_digits(std::string time) {
  const std::size_t point = time.find('.');
  if (point == std::string::npos) return time;
  const std::size_t end = std::min(time.find_first_not_of("0123456789", point + 1), time.size());
  const std::size_t last = time.find_last_not_of('0', end - 1);
  const std::size_t begin = last == point ? point : last + 1;
  return time.erase(begin, end - begin);
}

class PartReader {
 public:
  PartReader(const Path& path, Cells& cells) : path_(path), cells_(cells) {}

  /// `header` is that of the earlier parts, and is empty for the first.
  void read(std::string& header) {
    const auto file = value_of(::parquet::arrow::OpenFile(
        value_of(arrow::io::ReadableFile::Open(path_.string())), arrow::system_memory_pool()));
    const auto batches = value_of(file->GetRecordBatchReader());
    const std::string own = header_of(*batches->schema());
    if (header.empty()) cells_.text = header = own;
    if (own != header) reject_file(path_, "has other columns than the parts before it");
    while (const auto batch = value_of(batches->Next())) {
      // The text doubles as it grows, and a control group's limit would kill without a message.
      if (std::cmp_greater(2 * cells_.text.size(), free_memory_bytes())) throw std::bad_alloc();
      append_rows(*batch);
    }
  }

 private:
  template <class T>
  T value_of(arrow::Result<T> result) const {
    if (!result.ok()) reject_file(path_, "cannot be read as Parquet: " + result.status().message());
    return std::move(result).ValueUnsafe();
  }

  std::string header_of(const arrow::Schema& schema) {
    std::string header;
    for (int column = 0; column < schema.num_fields(); ++column) {
      const arrow::Field& field = *schema.field(column);
      // pandas stores an index that has no name in this way.
      if (field.name().starts_with("__index_level_")) continue;
      if (!columns_.empty()) header += ',';
      append_quoted(field.name(), header);
      columns_.push_back(column);
    }
    return header + '\n';
  }

  void append_rows(const arrow::RecordBatch& batch) {
    std::vector<std::shared_ptr<arrow::LargeStringArray>> texts;
    std::vector<bool> are_times;
    for (const int column : columns_) {
      const arrow::Array& values = *batch.column(column);
      are_times.push_back(arrow::is_temporal(values.type_id()));
      // A duration would become a count of a unit that differs between files.
      auto cast = values.type_id() == arrow::Type::DURATION
                      ? arrow::Status::TypeError("")
                      : arrow::compute::Cast(values, arrow::large_utf8());
      if (!cast.ok()) cells_.unreadable[batch.column_name(column)] = values.type()->ToString();
      texts.push_back(
          std::static_pointer_cast<arrow::LargeStringArray>(std::move(cast).ValueOr(nullptr)));
      if (texts.back() && !texts.back()->ValidateUTF8().ok())
        reject_file(path_, "column " + printable(batch.column_name(column)) +
                               " holds text that is not UTF-8");
    }
    for (std::int64_t row = 0; row < batch.num_rows(); ++row) {
      for (std::size_t place = 0; place < texts.size(); ++place) {
        const auto& column = texts[place];
        const std::string cell = column && column->IsValid(row) ? column->GetString(row) : "";
        append_quoted(are_times[place] ? without_idle_digits(cell) : cell, cells_.text);
        cells_.text += place + 1 == texts.size() ? '\n' : ',';
      }
    }
  }

  const Path& path_;
  Cells& cells_;
  std::vector<int> columns_;
};

}  // namespace

extern "C" void halay_parquet(const std::vector<Path>& parts, Cells& cells) {
  std::string header;
  for (const Path& part : parts) {
    try {
      PartReader(part, cells).read(header);
    } catch (const ::parquet::ParquetException& error) {
      reject_file(part, std::string("cannot be read as Parquet: ") + error.what());
    }
  }
}

}  // namespace halay::parquet

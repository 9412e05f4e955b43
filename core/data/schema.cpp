#include "halay/data/schema.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/json.h"

namespace halay {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Normalization, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Schema, sample, classes, class_names, columns,
                                                label, normalization)

namespace {

bool is_consistent(const Schema& schema) {
  const Shape& sample = schema.sample;
  double elements = 1;
  for (const std::int64_t extent : sample)
    elements *= extent < 1 ? INFINITY : static_cast<double>(extent);
  if (sample.empty() || sample.size() > 3 || elements > 0x1p30 || schema.classes < 0) return false;
  const auto empty_or = [](const auto& list, std::int64_t size) {
    return list.empty() || std::ssize(list) == size;
  };
  const Normalization& normalization = schema.normalization;
  return empty_or(schema.class_names, schema.classes) &&
         empty_or(schema.columns, element_count(sample)) &&
         empty_or(normalization.mean, sample.back()) &&
         normalization.mean.size() == normalization.deviation.size();
}

}  // namespace

Normalization Normalization::imagenet(std::int64_t channels) {
  if (channels == 3) return {{0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}};
  return {std::vector(channels, 0.449F), std::vector(channels, 0.226F)};
}

std::string Schema::class_name(std::int64_t index) const {
  return index < std::ssize(class_names) ? class_names[index] : std::to_string(index);
}

std::string Schema::to_json() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Schema Schema::from_json(const std::string& text, const Path& path) {
  try {
    if (auto schema = parse_json(text).get<Schema>(); is_consistent(schema)) return schema;
  } catch (const nlohmann::json::exception&) {  // Reported below.
  }
  reject_file(path, "is damaged: its description of the data is malformed");
}

}  // namespace halay

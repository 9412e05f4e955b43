#include "halay/data/schema.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/json.h"

namespace halay {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Normalization, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Scale, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ColumnEncoding, scale, words, spellings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PixelFormat, white, whole, deep_white, ground,
                                                crop_fraction)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HoldOut, share, source, always, never)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TokenFormat, tokenizer, characters, end_ids,
                                                context)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Schema, sample, classes, class_names, columns,
                                                label, normalization, encodings, target,
                                                headerless_columns, decimal_mark, pixels, hold_out,
                                                format, target_shape, binary, target_columns,
                                                target_scales, id, computed_order, ignored_labels,
                                                text_labels)

namespace {

constexpr std::size_t kMostLoggedNames = 20;

bool has_consistent_columns(const Schema& schema) {
  std::int64_t inputs = schema.encodings.empty() ? std::ssize(schema.columns) : 0;
  for (const ColumnEncoding& encoding : schema.encodings) {
    if (encoding.scale.deviation <= 0) return false;
    for (const auto& [spelling, word] : encoding.spellings) {
      if (word < 0 || word >= std::ssize(encoding.words)) return false;
    }
    inputs += encoding.inputs();
  }
  return (schema.encodings.empty() || schema.encodings.size() == schema.columns.size()) &&
         (inputs == 0 || inputs == element_count(schema.sample)) && schema.target.deviation > 0;
}

bool has_consistent_tokens(const Schema& schema) {
  if (!schema.tokens) return true;
  const std::vector<std::int32_t>& ends = schema.tokens->end_ids;
  return schema.sample.size() == 1 && schema.classes > 0 && schema.classes <= INT32_MAX &&
         schema.tokens->context >= 0 &&
         std::all_of(ends.begin(), ends.end(), [](std::int32_t id) { return id >= 0; });
}

bool is_sane(const Shape& shape) {
  double elements = 1;
  for (const std::int64_t extent : shape)
    elements *= extent < 1 ? INFINITY : static_cast<double>(extent);
  return shape.size() <= 3 && elements <= 0x1p30;
}

bool empty_or(const auto& list, std::int64_t size) {
  return list.empty() || std::ssize(list) == size;
}

bool has_consistent_targets(const Schema& schema) {
  const std::vector<Scale>& scales = schema.target_scales;
  return is_sane(schema.target_shape) && empty_or(schema.target_columns, schema.outputs()) &&
         empty_or(scales, schema.outputs()) &&
         std::all_of(scales.begin(), scales.end(),
                     [](const Scale& scale) { return scale.deviation > 0; });
}

bool is_consistent(const Schema& schema) {
  const Shape& sample = schema.sample;
  if (sample.empty() || !is_sane(sample) || schema.classes < 0 || !has_consistent_targets(schema))
    return false;
  const Normalization& normalization = schema.normalization;
  const PixelFormat& pixels = schema.pixels;
  return empty_or(schema.class_names, schema.classes) && has_consistent_columns(schema) &&
         has_consistent_tokens(schema) && empty_or(normalization.mean, sample.back()) &&
         normalization.mean.size() == normalization.deviation.size() && pixels.white >= 0 &&
         pixels.deep_white >= 0 && pixels.deep_white <= UINT16_MAX && pixels.ground <= UINT8_MAX &&
         (pixels.crop_fraction == 0 || (pixels.crop_fraction >= 0.1 && pixels.crop_fraction <= 1));
}

std::string describe_pixels(const Schema& schema) {
  const PixelFormat& pixels = schema.pixels;
  std::string text = pixels.white == 1 ? "pixels are used as they are"
                                       : fmt::format("pixels are divided by {:g}",
                                                     pixels.white > 0 ? pixels.white : 255);
  if (pixels.ground >= 0) text += fmt::format(", on a background of grey level {}", pixels.ground);
  if (!schema.normalization.mean.empty()) text += ", and normalised";
  if (pixels.crop_fraction > 0)
    text += fmt::format("; image files are cropped to their central {:g}", pixels.crop_fraction);
  return text;
}

std::string describe_columns(const Schema& schema) {
  if (schema.encodings.empty())
    return "used as they are: " + abridged(schema.columns, kMostLoggedNames);
  std::vector<std::string> numbers;
  std::vector<std::string> words;
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const std::int64_t count = std::ssize(schema.encodings[column].words);
    if (count == 0) numbers.push_back(schema.columns[column]);
    if (count > 0)
      words.push_back(fmt::format("{} ({})", schema.columns[column], counted(count, "word")));
  }
  std::string text = numbers.empty() ? "" : "standardised: " + abridged(numbers, kMostLoggedNames);
  if (!words.empty())
    text += (text.empty() ? "one-hot: " : "; one-hot: ") + abridged(words, kMostLoggedNames);
  return text;
}

std::string describe_target_arrays(const Schema& schema) {
  const std::string what = schema.target_columns.empty()
                               ? "arrays of " + shape_text(schema.target_shape)
                               : abridged(schema.target_columns, kMostLoggedNames);
  if (schema.classes > 0)
    return fmt::format("the targets are {}, with a class at each place", what);
  if (schema.binary) return fmt::format("the targets are {}, and each is a yes or a no", what);
  if (schema.target != Scale())
    return fmt::format("the targets are {}, and the model predicts them divided by {}", what,
                       schema.target.deviation);
  return fmt::format(
      "the targets are {}, and are {}", what,
      schema.target_scales.empty() ? "used as they are" : "standardised, also in the loss");
}

}  // namespace

Normalization Normalization::imagenet(std::int64_t channels) {
  if (channels == 3) return {{0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F}};
  return {std::vector(channels, 0.449F), std::vector(channels, 0.226F)};
}

std::string Schema::class_name(std::int64_t index) const {
  return index < std::ssize(class_names) ? class_names[index] : std::to_string(index);
}

std::int64_t Schema::outputs() const {
  if (classes > 0 && !binary) return classes;
  // A target of height x width has one channel.
  const bool is_one_channel = sample.size() == 3 && target_shape.size() == 2;
  return target_shape.empty() || is_one_channel ? 1 : target_shape.back();
}

std::string Schema::output_name(std::int64_t index) const {
  if (classes > 0) return class_name(binary ? 1 : index);
  if (index < std::ssize(target_columns)) return target_columns[index];
  return target_shape.empty() && !label.empty() ? label : std::to_string(index);
}

std::vector<std::string> Schema::summary() const {
  std::vector<std::string> lines;
  if (sample.size() == 3) lines.push_back(describe_pixels(*this));
  if (sample.size() == 1 && !columns.empty()) lines.push_back("columns " + describe_columns(*this));
  if (!target_shape.empty()) lines.push_back(describe_target_arrays(*this));
  for (const double value : ignored_labels)
    lines.push_back(
        fmt::format("places labelled {} are left out of the loss and the scores", value));
  if (tokens) {
    lines.push_back(
        fmt::format("a vocabulary of {}",
                    counted(classes, tokens->characters.empty() ? "token" : "character")));
  } else if (classes > 0) {
    lines.push_back(fmt::format("{} classes: {}", classes,
                                class_names.empty() ? fmt::format("0 to {}", classes - 1)
                                                    : abridged(class_names, kMostLoggedNames)));
  } else if (target != Scale() && target_shape.empty()) {
    lines.push_back(fmt::format("the target is a number, with mean {:.4g} and deviation {:.4g}",
                                target.mean, target.deviation));
  }
  return lines;
}

std::string Schema::to_json() const {
  nlohmann::json record(*this);
  if (tokens) record["tokens"] = *tokens;
  return json_text(record);
}

Schema Schema::from_json(const std::string& text, const Path& path) {
  try {
    const nlohmann::json record = parse_json(text);
    auto schema = record.get<Schema>();
    if (record.contains("tokens")) schema.tokens = record["tokens"].get<TokenFormat>();
    if (!record.contains("format")) schema.format = 1;
    if (schema.format > kDataFormat) reject_file(path, "was written by a later version of halay");
    if (is_consistent(schema)) return schema;
  } catch (const nlohmann::json::exception&) {  // The line below reports the error.
  }
  reject_file(path, "is damaged: its description of the data is malformed");
}

}  // namespace halay

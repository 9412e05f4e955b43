#include "core/data/readers/array_labels.h"

#include <map>
#include <set>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/readers/sample_index.h"

namespace halay::readers {
namespace {

enum Column : std::uint8_t { kLabels, kDistinct, kSummaries, kColumns };

/// The classes of a mask are 16-bit numbers, signed or not.
constexpr Range kClassValues{INT16_MIN, UINT16_MAX + 1};

Labels names_of(const Array& array) {
  if (array.row_elements() > 1)
    reject_file(array.name(),
                fmt::format("is {}, not one name for each sample", shape_text(array.shape())));
  Labels labels{.source = array.name()};
  std::map<std::string, std::size_t> places;
  std::vector<double> values;
  for (const std::string& name : array.texts()) {
    const auto [place, is_new] = places.emplace(name, places.size());
    if (is_new) labels.names.push_back(name);
    values.push_back(static_cast<double>(place->second));
  }
  labels.values = std::move(values);
  return labels;
}

void scan_targets(const Array& array, Range rows, SampleIndex::Part& part) {
  const std::vector<double> all = array.numbers<double>(rows);
  const std::int64_t width = array.row_elements();
  TargetArrays::Summary summary;
  std::vector<bool> is_seen(kClassValues.size());
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const auto values = std::span(all).subspan((row - rows.begin) * width, width);
    // Each row's hash counts with a factor of its own, so that the order matters and the parts do
    // not.
    summary.checksum += Checksum::of(std::as_bytes(values)) * (2 * row + 1);
    for (const double value : values) {
      summary.least = std::min(summary.least, value);
      summary.most = std::max(summary.most, value);
      const double place = value - kClassValues.begin;
      if (place < 0 || value >= kClassValues.end || value != static_cast<std::int32_t>(value)) {
        ++summary.quantities;
      } else if (!is_seen[static_cast<std::size_t>(place)]) {
        is_seen[static_cast<std::size_t>(place)] = true;
        part.add(kDistinct, value + 0.0);
      }
    }
    if (array.shape().size() > 2) continue;
    const auto one = std::find(values.begin(), values.end(), 1);
    part.add(kLabels, static_cast<double>(one - values.begin()));
    if (one != values.end() && std::count(values.begin(), values.end(), 0) == width - 1) continue;
    ++summary.not_one_hot;
    summary.first_not_one_hot = std::min(summary.first_not_one_hot, row);
  }
  part.add(kSummaries, summary);
}

TargetArrays merged(const ArrayPointer& array, const SampleIndex& index) {
  TargetArrays::Summary all;
  for (const auto& part : index.column<TargetArrays::Summary>(kSummaries)) {
    all = {
        std::min(all.least, part.least),    std::max(all.most, part.most),
        all.not_one_hot + part.not_one_hot, std::min(all.first_not_one_hot, part.first_not_one_hot),
        all.quantities + part.quantities,   all.checksum + part.checksum};
  }
  const SharedValues<double> values = index.column<double>(kDistinct);
  const std::set<double> distinct(values.begin(), values.end());
  return {array, all, {distinct.begin(), distinct.end()}};
}

}  // namespace

Labels labels_of(const ArrayPointer& array, const Workers& workers) {
  Labels labels{.source = array->name()};
  if (array->is_text()) {
    workers.together([&] { labels = names_of(*array); });
    return labels;
  }
  const bool is_single = array->row_elements() == 1;
  const SampleIndex index =
      index_rows(*array, "target", kColumns, workers, [&](Range rows, SampleIndex::Part& part) {
        if (!is_single) return scan_targets(*array, rows, part);
        for (const double label : array->numbers<double>(rows)) part.add(kLabels, label);
      });
  labels.values = index.column<double>(kLabels);
  if (!is_single) labels.arrays = merged(array, index);
  return labels;
}

}  // namespace halay::readers

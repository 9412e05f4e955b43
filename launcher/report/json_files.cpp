#include "launcher/report/json_files.h"

#include <cmath>
#include <deque>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/json.h"

namespace halay::report {
namespace {

using nlohmann::json;

constexpr std::int64_t kLargestRecordBytes = 64 << 20;

bool try_handle(std::string_view text, const RecordHandler& handle) {
  try {
    handle(parse_json(text));
    return true;
  } catch (const json::exception&) {
    return false;
  } catch (const DamagedRecord&) {
    return false;
  }
}

/// Returns what follows the last line break.
std::string for_each_line(const Path& path, const std::function<void(std::string_view)>& take) {
  if (!path_exists(path)) return "";
  File file = File::open_to_read(path);
  std::vector<char> block(1 << 20);
  std::string unread;
  while (const std::size_t bytes = file.read(std::as_writable_bytes(std::span(block)))) {
    if (std::ssize(unread) > kLargestRecordBytes) reject_file(path, "is not one record a line");
    std::string_view rest = unread.append(block.data(), bytes);
    for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
      take(rest.substr(0, end));
      rest.remove_prefix(end + 1);
    }
    unread.erase(0, unread.size() - rest.size());
  }
  return unread;
}

/// Accepts only numbers that are small enough for a chart's sums and differences to stay finite.
double bounded(const json& value) {
  if (!value.is_number() || std::abs(value.get<double>()) > 1e150) throw DamagedRecord();
  return value.get<double>();
}

}  // namespace

bool path_exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void read_record(const Path& path, const RecordHandler& handle) {
  if (path_exists(path) && !try_handle(read_file(path, kLargestRecordBytes), handle))
    log::warning(path.string() + ": is damaged, and is left out");
}

void read_lines(const Path& path, const RecordHandler& handle) {
  std::int64_t lines = 0;
  std::int64_t damaged = 0;
  std::int64_t first_damaged = 0;
  const std::string rest = for_each_line(path, [&](std::string_view line) {
    ++lines;
    const bool blank = line.find_first_not_of(" \t\r") == std::string_view::npos;
    if (!blank && !try_handle(line, handle) && damaged++ == 0) first_damaged = lines;
  });
  try_handle(rest, handle);
  if (damaged > 0) {
    log::warning(fmt::format("{}: {} left out, from line {} on", path.string(),
                             counted(damaged, "damaged line"), first_damaged));
  }
}

void read_some_lines(const Path& path, std::string_view part, const RecordHandler& handle) {
  constexpr std::size_t kLastLines = 16;
  std::deque<std::string> last;
  const std::string rest = for_each_line(path, [&](std::string_view line) {
    last.emplace_back(line);
    if (last.size() <= kLastLines) return;
    if (last.front().find(part) != std::string::npos) try_handle(last.front(), handle);
    last.pop_front();
  });
  last.push_back(rest);
  for (const std::string& line : last) try_handle(line, handle);
}

std::optional<double> number_in(const json& record, const char* key) {
  const auto found = record.find(key);
  if (found == record.end() || found->is_null()) return std::nullopt;
  return bounded(*found);
}

std::int64_t count_in(const json& record, const char* key) {
  const double number = bounded(record.at(key));
  if (number < 0 || number > 1e15 || number != std::floor(number)) throw DamagedRecord();
  return static_cast<std::int64_t>(number);
}

double at_least_zero(const json& value) { return std::max(bounded(value), 0.0); }

std::map<std::string, std::string> texts_of(const json& object) {
  if (!object.is_object()) throw DamagedRecord();
  std::map<std::string, std::string> texts;
  for (const auto& [name, value] : object.items())
    texts[name] = value.is_string() ? value.get<std::string>() : value.dump();
  return texts;
}

}  // namespace halay::report

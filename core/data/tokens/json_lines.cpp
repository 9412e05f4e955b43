#include "core/data/tokens/json_lines.h"

#include <vector>

#include "core/base/text.h"
#include "core/io/json.h"
#include "core/io/unicode.h"

namespace halay::tokens {
namespace {

constexpr std::size_t kLongestLineBytes = 32 << 20;

}  // namespace

void for_each_line(TextStream& stream, const std::function<void(std::span<const Line>)>& take) {
  std::string buffer;
  std::int64_t number = 1;
  std::size_t at = 0;
  for (bool has_more = true; has_more;) {
    has_more = stream.append_to(buffer);
    if (!has_more) buffer += "\n\n";
    std::vector<Line> lines;
    std::size_t start = 0;
    // The last byte waits for the next piece, since it may be the first half of a CRLF.
    for (; at + 1 < buffer.size(); ++at) {
      if (buffer[at] != '\n' && (buffer[at] != '\r' || buffer[at + 1] == '\n')) continue;
      const std::string_view text = trimmed(std::string_view(buffer).substr(start, at - start));
      if (!text.empty()) lines.push_back({number, text});
      ++number;
      start = at + 1;
    }
    take(lines);
    buffer.erase(0, start);
    at -= start;
    if (buffer.size() > kLongestLineBytes) {
      reject_file(stream.path(),
                  fmt::format("line {} is longer than {} MiB", number, kLongestLineBytes >> 20));
    }
  }
}

TextSample parse_sample(const Line& line, const Path& path, bool needs_completion) {
  const auto reject = [&](std::string_view cause) {
    reject_file(path, fmt::format("line {}: {}", line.number, cause));
  };
  nlohmann::json record = parse_json(line.text);
  if (!record.is_object()) {
    reject(
        line.text.starts_with('[')
            ? "a list begins here, but each line must be one JSON object; `jq -c '.[]'` converts it"
            : fmt::format("{} is no valid JSON object on one line", quoted_start(line.text)));
  }
  // Tables that are exported as JSON lines fill missing values with null.
  const auto has = [&](const char* key) { return record.contains(key) && !record[key].is_null(); };
  const auto text_of = [&](const char* key) {
    if (!has(key)) reject(fmt::format("\"{}\" is missing", key));
    if (!record[key].is_string())
      reject(fmt::format("\"{}\" is of the type {}, and no string", key, record[key].type_name()));
    return std::move(record[key].get_ref<std::string&>());
  };
  if (has("prompt") || has("completion"))
    return {text_of("prompt"), needs_completion || has("completion") ? text_of("completion") : ""};
  if (record.contains("text")) return {"", text_of("text")};
  std::vector<std::string> keys;
  for (const auto& item : record.items()) keys.push_back(quoted_start(item.key()));
  reject(fmt::format(R"(a sample needs "text", or "prompt" and "completion", but this has {})",
                     keys.empty() ? "no keys" : abridged(keys, 6)));
  return {};
}

}  // namespace halay::tokens

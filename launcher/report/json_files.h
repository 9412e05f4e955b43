#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <map>
#include <optional>

#include "halay/base/path.h"

// These JSON readers are lenient, so that a report shows whatever it can: a missing file counts as
// empty, and a damaged record is skipped with a warning.
namespace halay::report {

struct DamagedRecord : std::exception {};

/// A handler marks its record as damaged by throwing DamagedRecord or one of nlohmann's exceptions.
using RecordHandler = std::function<void(const nlohmann::json&)>;

bool path_exists(const Path& path);

/// Reads a file that holds one JSON object.
void read_record(const Path& path, const RecordHandler& handle);
/// Reads a file with one JSON object on each line. An incomplete last line is skipped without a
/// warning, since the run may still be writing it.
void read_lines(const Path& path, const RecordHandler& handle);

/// Reads only the lines that contain `part`, and the last few, and warns of no damage.
void read_some_lines(const Path& path, std::string_view part, const RecordHandler& handle);

/// Returns the number at `key`, or nothing if the key is missing or null.
std::optional<double> number_in(const nlohmann::json& record, const char* key);
/// Returns the number at `key`, which must be a non-negative integer.
std::int64_t count_in(const nlohmann::json& record, const char* key);
/// Returns `value` as a number, or 0 if it is negative.
double at_least_zero(const nlohmann::json& value);
/// Returns an object's values as text, with no quotes around strings.
std::map<std::string, std::string> texts_of(const nlohmann::json& object);

}  // namespace halay::report

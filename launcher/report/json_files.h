#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <map>
#include <optional>

#include "halay/base/path.h"

// Reading for a report, which shows what it can: a missing file is empty, and a damaged record is
// passed over with a warning.
namespace halay::report {

struct DamagedRecord : std::exception {};

/// Throws DamagedRecord, or one of nlohmann's exceptions, to pass its record over.
using RecordTaker = std::function<void(const nlohmann::json&)>;

bool is_there(const Path& path);

/// A file of one object.
void read_record(const Path& path, const RecordTaker& take);
/// A file of one object a line. The last line may be in the middle of being written.
void read_lines(const Path& path, const RecordTaker& take);

/// Nothing where it is missing or null.
std::optional<double> number_in(const nlohmann::json& record, const char* key);
/// A whole number from 0 up.
std::int64_t count_in(const nlohmann::json& record, const char* key);
/// A number, taken as 0 if it is below that.
double amount_of(const nlohmann::json& value);
/// An object's values as a user would write them.
std::map<std::string, std::string> texts_of(const nlohmann::json& object);

}  // namespace halay::report

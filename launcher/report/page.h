#pragma once

#include <string>
#include <vector>

#include "launcher/report/run_record.h"
#include "launcher/report/search_record.h"

namespace halay::report {

/// Returns a complete HTML page that has no scripts and loads no other files. There must be at
/// least one run or search.
std::string page_of(const std::vector<RunRecord>& runs, const std::vector<SearchRecord>& searches);

}  // namespace halay::report

#pragma once

#include <string>
#include <vector>

#include "launcher/report/run_record.h"
#include "launcher/report/search_record.h"

namespace halay::report {

/// A whole HTML page, which has no script and loads nothing. There is at least one run or search.
std::string page_of(const std::vector<RunRecord>& runs, const std::vector<SearchRecord>& searches);

}  // namespace halay::report

#pragma once

#include <vector>

#include "launcher/report/html.h"
#include "launcher/report/run_record.h"
#include "launcher/report/search_record.h"

// The parts of the page.
namespace halay::report {

/// The style class that gives the run at `index` its colour.
std::string colour_of(std::size_t index);

// All runs together.
Html overview_of(const std::vector<RunRecord>& runs);
Html curves_of(const std::vector<RunRecord>& runs);
Html settings_of(const std::vector<RunRecord>& runs);

/// One run's times, launches and confusion matrix.
Html details_of(const RunRecord& run, std::size_t index);

Html leaderboard_of(const SearchRecord& search);

}  // namespace halay::report

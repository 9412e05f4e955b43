#pragma once

#include <vector>

#include "launcher/report/html.h"
#include "launcher/report/run_record.h"
#include "launcher/report/search_record.h"

// Each of these functions draws one section of the page.
namespace halay::report {

/// Returns the CSS class that gives the run at `index` its colour.
std::string colour_of(std::size_t index);

// These three sections compare all runs.
Html overview_of(const std::vector<RunRecord>& runs);
Html curves_of(const std::vector<RunRecord>& runs);
Html settings_of(const std::vector<RunRecord>& runs);

/// Draws one run's times, launches, confusion matrix and scores by class.
Html details_of(const RunRecord& run, std::size_t index);

Html leaderboard_of(const SearchRecord& search);

std::string heading_of(Metric metric);

}  // namespace halay::report

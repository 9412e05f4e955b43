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

/// Draws a search's state, its charts and its trials.
Html leaderboard_of(const SearchRecord& search);
Html charts_of(const SearchRecord& search);

/// Returns the state as a word in its colour.
Html badge_of(const RunStatus& status);
/// Returns a paragraph with the state, the step, and the time left or the error.
Html summary_of(const RunStatus& status);

std::string heading_of(Metric metric);

}  // namespace halay::report

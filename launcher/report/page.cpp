#include "launcher/report/page.h"

#include "launcher/report/sections.h"

namespace halay::report {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1d2430; --faint: #5d6778; --rule: #e1e5eb; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ef; --faint: #9aa5b6; --rule: #313845; --paper: #161a21 }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1200px; margin: 0 auto; padding: 8px 24px 40px }
h1 { font-size: 22px; margin: 8px 0 }
h2 { font-size: 17px; margin: 28px 0 4px; overflow-wrap: anywhere }
h3, figcaption { font-size: 14px; font-weight: 600; margin: 16px 0 4px }
p { color: var(--faint); margin: 6px 0 }
a { color: inherit }
figure { margin: 0 }
.pair { display: grid; gap: 0 32px; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)) }
.search { margin-bottom: 24px }
.scroll { overflow: auto; max-height: 85vh }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
#runs table, .times table, .launches table { width: 100% }
th, td { text-align: left; font-weight: 400; padding: 4px 14px 4px 0; white-space: nowrap;
         border-bottom: 1px solid var(--rule) }
thead th { color: var(--faint); background: var(--paper); position: sticky; top: 0 }
#settings :is(th, td) { max-width: 30em; white-space: normal; overflow-wrap: anywhere }
.differs > *, .search tbody tr:first-child { font-weight: 700 }
.run0 { color: #2a78d6 } .run1 { color: #e0701a } .run2 { color: #17966b } .run3 { color: #c650a0 }
.run4 { color: #8a63d8 } .run5 { color: #b39400 } .run6 { color: #d8434b } .run7 { color: #1aa3b8 }
.other { color: #8b95a5 }
#runs thead th { white-space: normal; vertical-align: bottom }
.search .scroll { max-height: 50vh }
.state { font-weight: 600 }
.live { color: #17966b } .stopped { color: #b37d00 } .failed, .diverged { color: #d8434b }
.finished { color: var(--ink) }
#runs tr > :last-child { position: sticky; right: 0; padding-left: 8px; background: var(--paper) }
header { display: flex; flex-wrap: wrap; gap: 0 24px; align-items: baseline; justify-content: space-between;
         position: sticky; top: 0; z-index: 1; background: var(--paper) }
header label { margin-left: 8px; cursor: pointer }
body:not(:has(#by-step:checked)) .by-step, body:not(:has(#by-samples:checked)) .by-samples,
body:not(:has(#by-time:checked)) .by-time { display: none }
figcaption span { font-weight: 400; color: var(--faint) }
section { scroll-margin-top: 56px }
.data { color: #e0a41a } .compute { color: #4f8fd0 } .waiting { color: #d8434b }
.chip { display: inline-block; width: 10px; height: 10px; margin-right: 7px; border-radius: 2px }
p .chip + .chip { margin-left: 14px }
.chip, .bar i { background: currentColor }
.bar { display: flex; width: 100%; min-width: 160px; height: 12px }
svg text { fill: var(--faint); font-size: 11px }
svg polyline { fill: none; stroke: currentColor; stroke-linejoin: round }
svg polygon { fill: currentColor; opacity: .13 }
svg circle { fill: currentColor; stroke: var(--paper) }
svg circle.part { fill: none; stroke: currentColor }
.train polyline { opacity: .75 }
.test polyline { stroke-width: 2.2 }
.grid { stroke: var(--rule) }
.mark { stroke: currentColor; stroke-dasharray: 4 4 }
.confusion th, .confusion td { border: 0; text-align: right; font-size: 12px; padding: 2px 6px }
.confusion thead th { vertical-align: bottom }
.confusion thead span { writing-mode: vertical-rl; rotate: 180deg }
.confusion td { background: rgb(42 120 214 / calc(var(--share) * .7)) }
.confusion .numbered td { min-width: 26px }
.confusion:has(.dense) { grid-column: 1 / -1 }
.confusion .dense :is(th, td) { font-size: 8px; line-height: 1; padding: 0 1px }
</style>
)";

}  // namespace

std::string page_of(const std::vector<RunRecord>& runs, const std::vector<SearchRecord>& searches) {
  Html body;
  for (const SearchRecord& search : searches) body.add("{}", leaderboard_of(search));
  if (!runs.empty()) body.add("{}{}", overview_of(runs), curves_of(runs));
  for (std::size_t index = 0; index < runs.size(); ++index)
    body.add("{}", details_of(runs[index], index));
  body.add("{}", settings_of(runs));
  return kHead +
         Html()
             .add(
                 "<title>{} - halay</title></head>\n<body><header><h1>halay report</h1><div>Curves "
                 "by"
                 "<label><input type='radio' name='x' id='by-step' checked>step</label>"
                 "<label><input type='radio' name='x' id='by-samples'>samples</label>"
                 "<label><input type='radio' name='x' id='by-time'>time</label></div></header>\n{}"
                 "</body></html>\n",
                 searches.empty() ? runs[0].name : searches[0].name, body)
             .markup();
}

}  // namespace halay::report

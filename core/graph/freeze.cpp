#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "core/base/text.h"
#include "halay/graph/graph.h"

namespace halay {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

/// A layer's statistics are frozen together, and also once nothing else of the layer is trained.
void settle_statistics(std::vector<ParameterSpec>& specs) {
  const bool is_named = std::any_of(specs.begin(), specs.end(),
                                    [](const auto& spec) { return spec.statistic && spec.frozen; });
  const bool trains = std::any_of(specs.begin(), specs.end(),
                                  [](const auto& spec) { return !spec.statistic && !spec.frozen; });
  for (ParameterSpec& spec : specs) {
    if (spec.statistic) spec.frozen = is_named || !trains;
  }
}

}  // namespace

void Graph::freeze(const std::vector<std::string>& patterns) {
  const auto owner_of = [&](const std::string& name) {
    return ties_.contains(name) ? ties_.at(name) : name;
  };
  std::vector<std::string> names;
  for (const Node& node : nodes_) {
    for (const ParameterSpec& spec : node.spec.parameters)
      names.push_back(node.name + '.' + spec.name);
  }
  std::map<std::string, bool> is_frozen;
  for (const std::string& pattern : patterns) {
    const bool takes_back = pattern.starts_with('!');
    bool has_matched = false;
    for (const std::string& name : names) {
      if (!matches(pattern.substr(takes_back ? 1 : 0), name)) continue;
      is_frozen[owner_of(name)] = !takes_back;
      has_matched = true;
    }
    if (has_matched) continue;
    throw InputError(fmt::format("'{}' matches no tensor of {}, which has {}", pattern, name_,
                                 abridged(names, 8)));
  }

  bool trains = false;
  for (Node& node : nodes_) {
    for (ParameterSpec& spec : node.spec.parameters) {
      spec.frozen = is_frozen[owner_of(node.name + '.' + spec.name)];
      trains = trains || (!spec.frozen && !spec.statistic);
    }
    settle_statistics(node.spec.parameters);
  }
  if (!trains)
    throw InputError(
        fmt::format("every tensor of {} would be frozen, which leaves nothing to train", name_));
}

}  // namespace halay

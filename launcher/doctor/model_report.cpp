#include "launcher/doctor/model_report.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"

namespace halay::doctor {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const std::optional<bool>& value) { return value ? Json(*value) : Json(); }

/// An error that is not finite becomes null.
Json json_of(const OpFinding& op) {
  return {{"op", op.name},
          {"description", op.description},
          {"place", op.place},
          {"tensor", op.tensor},
          {"error", op.deviation.error},
          {"tolerance", op.deviation.tolerance},
          {"agrees_without_fused_kernels", json_of(op.agrees_when_plain)}};
}

Json json_of(const ModelFindings& own, const Communicator& world) {
  Json differing = Json::array();
  const OpFinding* closest = nullptr;
  for (const OpFinding& op : own.ops) {
    if (!op.deviation.is_allowed()) {
      differing.push_back(json_of(op));
    } else if (closest == nullptr ||
               op.deviation.share_of_tolerance() > closest->deviation.share_of_tolerance()) {
      closest = &op;
    }
  }
  return {{"rank", world.rank()},
          {"host", world.host_of(world.rank())},
          {"ops", own.ops.size()},
          {"differing", differing},
          {"closest_to_tolerance", closest != nullptr ? json_of(*closest) : Json()},
          {"cuda_graphs_agree", json_of(own.graphs_agree)},
          {"failure", own.failure.empty() ? Json() : Json(own.failure)}};
}

std::string text_at(const Json& object, const char* key) { return object[key].get<std::string>(); }

std::string deviation_of(const Json& op) {
  if (op["error"].is_null()) return "has values that are not finite, or that should be 0";
  return fmt::format("is off by {:.1e}, where {:.1e} is allowed", op["error"].get<double>(),
                     op["tolerance"].get<double>());
}

bool has_fault(const Json& rank) {
  return !rank["differing"].empty() || rank["cuda_graphs_agree"] == false ||
         !rank["failure"].is_null();
}

class Writer {
 public:
  explicit Writer(ModelReport& report)
      : report_(report),
        all_fail_(std::all_of(report.ranks.begin(), report.ranks.end(), has_fault)) {}

  void add(const Json& rank) {
    who_ = fmt::format("rank {} on {}", rank["rank"].get<int>(), text_at(rank, "host"));
    const std::size_t differing = rank["differing"].size();
    std::string line = fmt::format("{}: {} of {} agree with the CPU", who_,
                                   rank["ops"].get<std::size_t>() - differing,
                                   counted(rank["ops"], "distinct op"));
    if (const Json& op = rank["closest_to_tolerance"]; !op.is_null() && op["error"] > 0)
      line += fmt::format("; of those, {} {}", text_at(op, "op"), deviation_of(op));
    if (rank["cuda_graphs_agree"] == true) line += "; CUDA graphs give the same bits";
    report_.lines.push_back(line);

    for (const Json& op : rank["differing"]) add_op(op);
    if (!rank["failure"].is_null()) add_fault(text_at(rank, "failure"));
    if (rank["cuda_graphs_agree"] == false) {
      add_fault("steps in CUDA graphs differ from ordinary steps");
      advise("train with --no-cuda-graphs");
    }
    if (has_fault(rank) && !all_fail_)
      advise(fmt::format("other ranks pass, so suspect the GPU or the libraries of {}", who_));
  }

 private:
  void add_op(const Json& op) {
    add_fault(fmt::format("{} differs {}: {} {}", text_at(op, "description"), text_at(op, "place"),
                          text_at(op, "tensor"), deviation_of(op)));
    if (op["agrees_without_fused_kernels"] == true) {
      advise("train with --no-fused-kernels, with which " + text_at(op, "op") + " agrees");
    } else if (all_fail_) {
      advise(fmt::format(
          "do not train with {} on these GPUs; try another --precision or another version of "
          "NVIDIA's libraries, and report this output",
          text_at(op, "op")));
    }
  }

  void add_fault(const std::string& text) {
    report_.lines.push_back(who_ + ": " + text);
    if (report_.fault.empty()) report_.fault = report_.lines.back();
  }

  void advise(const std::string& text) {
    if (std::count(report_.advice.begin(), report_.advice.end(), text) == 0)
      report_.advice.push_back(text);
  }

  ModelReport& report_;
  bool all_fail_;
  std::string who_;
};

}  // namespace

ModelReport report_on(const ModelFindings& own, Communicator& world) {
  ModelReport report;
  const std::string own_text = json_text(json_of(own, world));
  for (const std::string& text : allgather_text(world, own_text))
    report.ranks.push_back(Json::parse(text));
  Writer writer(report);
  for (const Json& rank : report.ranks) writer.add(rank);
  return report;
}

}  // namespace halay::doctor

#include "collectives/named/wire.h"

#include <nlohmann/json.hpp>

#include <tuple>

namespace halay::collectives {
namespace {

using Json = nlohmann::json;

template <class SomeExtent>
auto extent_fields(SomeExtent& extent) {
  return std::tie(extent.type, extent.row_elements, extent.rows);
}

template <class SomeNotice>
auto notice_fields(SomeNotice& notice) {
  return std::tie(notice.type, notice.name, notice.terms, notice.kind, notice.op, notice.adasum,
                  notice.root, notice.on_gpu, notice.extents);
}

template <class... Field>
void read(const Json& json, std::tuple<Field&...> fields) {
  fields = json.get<std::tuple<Field...>>();
}

}  // namespace

void to_json(Json& json, const Extent& extent) { json = extent_fields(extent); }
void from_json(const Json& json, Extent& extent) { read(json, extent_fields(extent)); }

std::string encode(const std::vector<Notice>& notices) {
  if (notices.empty()) return "";
  Json all = Json::array();
  for (const Notice& notice : notices) all.emplace_back(notice_fields(notice));
  std::string message;
  Json::to_msgpack(all, message);
  return message;
}

std::vector<SharedNotice> decode(const std::string& message) {
  std::vector<SharedNotice> notices;
  if (message.empty()) return notices;
  for (const Json& fields : Json::from_msgpack(message)) {
    auto notice = std::make_shared<Notice>();
    read(fields, notice_fields(*notice));
    notices.push_back(std::move(notice));
  }
  return notices;
}

}  // namespace halay::collectives

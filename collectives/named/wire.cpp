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

std::string packed(const Json& json) {
  std::string bytes;
  Json::to_msgpack(json, bytes);
  return bytes;
}

}  // namespace

void to_json(Json& json, const Extent& extent) { json = extent_fields(extent); }
void from_json(const Json& json, Extent& extent) { read(json, extent_fields(extent)); }

std::string Wire::encode(const std::vector<Notice>& notices) {
  // Unnamed operations never come again.
  constexpr std::size_t kMostRemembered = 4096;
  if (heard_.size() > kMostRemembered) *this = {};
  if (notices.empty()) return "";
  Json all = Json::array();
  for (const Notice& notice : notices) {
    Json fields = notice_fields(notice);
    const auto known = numbers_.find(packed(fields));
    all.push_back(known != numbers_.end() ? Json(known->second) : std::move(fields));
  }
  return packed(all);
}

std::vector<SharedNotice> Wire::decode(const std::string& message) {
  std::vector<SharedNotice> notices;
  if (message.empty()) return notices;
  for (const Json& fields : Json::from_msgpack(message)) {
    if (fields.is_number()) {
      notices.push_back(heard_.at(fields.get<std::size_t>()));
      continue;
    }
    auto notice = std::make_shared<Notice>();
    read(fields, notice_fields(*notice));
    if (numbers_.emplace(packed(fields), heard_.size()).second) heard_.push_back(notice);
    notices.push_back(std::move(notice));
  }
  return notices;
}

}  // namespace halay::collectives

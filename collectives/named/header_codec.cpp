#include "collectives/named/header_codec.h"

#include <nlohmann/json.hpp>

#include <tuple>

namespace halay::collectives {
namespace {

using Json = nlohmann::json;

template <class SomeExtent>
auto extent_fields(SomeExtent& extent) {
  return std::tie(extent.type, extent.row_elements, extent.rows);
}

template <class SomeHeader>
auto header_fields(SomeHeader& header) {
  return std::tie(header.type, header.name, header.signature, header.kind, header.op, header.adasum,
                  header.root, header.on_gpu, header.extents);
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

std::string HeaderCodec::encode(const std::vector<RequestHeader>& headers) {
  // The cache is cleared when it is full, since unnamed operations never repeat and would grow it
  // without bound.
  constexpr std::size_t kMostCached = 4096;
  if (cached_.size() > kMostCached) *this = {};
  if (headers.empty()) return "";
  Json all = Json::array();
  for (const RequestHeader& header : headers) {
    Json fields = header_fields(header);
    const auto known = numbers_.find(packed(fields));
    all.push_back(known != numbers_.end() ? Json(known->second) : std::move(fields));
  }
  return packed(all);
}

std::vector<SharedHeader> HeaderCodec::decode(const std::string& message) {
  std::vector<SharedHeader> headers;
  if (message.empty()) return headers;
  for (const Json& fields : Json::from_msgpack(message)) {
    if (fields.is_number()) {
      headers.push_back(cached_.at(fields.get<std::size_t>()));
      continue;
    }
    auto header = std::make_shared<RequestHeader>();
    read(fields, header_fields(*header));
    if (numbers_.emplace(packed(fields), cached_.size()).second) cached_.push_back(header);
    headers.push_back(std::move(header));
  }
  return headers;
}

}  // namespace halay::collectives

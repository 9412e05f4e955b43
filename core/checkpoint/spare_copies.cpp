#include "core/checkpoint/spare_copies.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/graph/model_impl.h"
#include "core/io/atomic_file.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

std::string share_name(std::int64_t step, std::int64_t owner) {
  return fmt::format("step-{}-share-{}", step, owner);
}

void write_share(const Path& path, std::span<const float> values) {
  if (std::filesystem::exists(path)) return;
  AtomicFile file(path);
  file.content().write(std::as_bytes(values));
  file.commit();
}

}  // namespace

std::vector<std::vector<int>> spare_holders(const std::vector<std::string>& hosts,
                                            std::int64_t copies) {
  std::map<std::string, std::vector<int>> ranks_on;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) ranks_on[hosts[rank]].push_back(rank);
  // A place fails as a whole: it is a host, or a rank of the only host.
  std::vector<std::vector<int>> places;
  for (const auto& [host, ranks] : ranks_on) {
    if (ranks_on.size() > 1) places.push_back(ranks);
    for (std::size_t i = 0; ranks_on.size() == 1 && i < ranks.size(); ++i)
      places.push_back({ranks[i]});
  }
  std::vector<std::vector<int>> holders(std::min(copies, std::ssize(places) - 1),
                                        std::vector<int>(hosts.size()));
  for (std::size_t copy = 0; copy < holders.size(); ++copy) {
    for (std::size_t place = 0; place < places.size(); ++place) {
      const std::vector<int>& others = places[(place + copy + 1) % places.size()];
      for (std::size_t i = 0; i < places[place].size(); ++i)
        holders[copy][places[place][i]] = others[i % others.size()];
    }
  }
  return holders;
}

SpareCopies::SpareCopies(const Model& model, const Strategy& strategy, Communicator& group,
                         std::int64_t copies)
    : device_(model.device()), group_(group), arenas_(strategy.state()) {
  list_own_pieces(model, *strategy.updated_shards());
  std::string bytes(own_pieces_.size() * sizeof(Piece), '\0');
  std::ranges::copy(std::as_bytes(std::span(own_pieces_)), view_of(bytes).data);
  for (std::string& text : allgather_text(group, bytes)) {
    const std::span<const Piece> pieces = view_of(text).as<const Piece>();
    pieces_.insert(pieces_.end(), pieces.begin(), pieces.end());
    share_elements_.push_back(pieces.empty() ? 0
                                             : pieces.back().offset + pieces.back().range.size());
  }
  std::ranges::sort(pieces_, {},
                    [](const Piece& piece) { return std::pair(piece.arena, piece.range.begin); });

  const std::size_t ranks = group.size();
  std::vector<std::string> hosts;
  for (int rank = 0; rank < group.size(); ++rank) hosts.push_back(group.host_of(rank));
  holders_ = spare_holders(hosts, copies);
  const bool is_one_host = std::ranges::count(hosts, hosts[0]) == group.size();
  log::info(fmt::format("each share is also kept on {}",
                        counted(std::ssize(holders_), is_one_host ? "other rank" : "other host")));

  run_together(group, [&] {
    for (Generation& generation : generations_)
      generation.own.resize(share_elements_[group.rank()]);
    for (const std::vector<int>& holder_of : holders_) {
      std::vector<std::int64_t>& sizes = sizes_.emplace_back(ranks * ranks);
      std::int64_t held = 0;
      for (std::size_t owner = 0; owner < ranks; ++owner) {
        sizes[owner * ranks + holder_of[owner]] = share_elements_[owner];
        if (holder_of[owner] == group.rank()) held += share_elements_[owner];
      }
      for (Generation& generation : generations_) generation.held.emplace_back(held);
    }
  });
}

void SpareCopies::list_own_pieces(const Model& model, const Shards& updated) {
  const std::int64_t changing = layout_of(model).gradient_elements();
  std::int64_t offset = 0;
  for (std::int64_t index = 0; index < std::ssize(arenas_); ++index) {
    const ArenaView& arena = arenas_[index].values;
    std::vector<Range> ranges = updated.owned({0, arena.elements});
    // Nobody updates frozen weights. Where every rank has them all, each brings an even part.
    if (arena.shards == nullptr && arena.elements > changing) {
      const Range part = share_of(arena.elements - changing, group_.size(), group_.rank());
      ranges.push_back({changing + part.begin, changing + part.end});
    }
    for (const Range range : ranges) {
      own_pieces_.push_back({index, range, group_.rank(), offset});
      offset += range.size();
    }
  }
}

void SpareCopies::refresh(std::int64_t step) {
  const trace::Span span("spare copies");
  Generation& next = generations_[1];
  next.step = 0;
  for (const Piece& piece : own_pieces_) {
    device_.copy_now(arenas_[piece.arena].values.slice(piece.range),
                     view_of(next.own).slice({piece.offset, piece.offset + piece.range.size()}));
  }
  for (std::size_t copy = 0; copy < sizes_.size(); ++copy)
    group_.alltoall(view_of(next.own), view_of(next.held[copy]), sizes_[copy]);
  next.step = step;
  std::swap(generations_[0], generations_[1]);
}

void SpareCopies::write(const Path& folder) const {
  for (const Generation& generation : generations_) {
    if (generation.step == 0) continue;
    write_share(folder / share_name(generation.step, group_.rank()), generation.own);
    for (std::size_t copy = 0; copy < holders_.size(); ++copy) {
      std::span<const float> held = generation.held[copy];
      for (int owner = 0; owner < group_.size(); ++owner) {
        if (holders_[copy][owner] != group_.rank()) continue;
        write_share(folder / share_name(generation.step, owner),
                    held.first(share_elements_[owner]));
        held = held.subspan(share_elements_[owner]);
      }
    }
  }
}

std::optional<WholeStep> SpareCopies::assemble(const Path& folder) const {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.insert(entry.path().filename());
  for (const Generation& generation : generations_) {
    bool has_all = generation.step > 0;
    for (int owner = 0; owner < group_.size(); ++owner)
      has_all = has_all && names.contains(share_name(generation.step, owner));
    if (!has_all) continue;
    WholeStep whole{generation.step};
    for (std::int64_t index = 0; index < std::ssize(arenas_); ++index) {
      whole.arenas.push_back(
          {arenas_[index].name, arenas_[index].values.elements,
           std::bind_front(&SpareCopies::read, this, folder, whole.step, index)});
    }
    return whole;
  }
  return std::nullopt;
}

void SpareCopies::read(const Path& folder, std::int64_t step, std::int64_t arena, Range range,
                       std::span<float> values) const {
  auto piece = std::ranges::partition_point(pieces_, [&](const Piece& each) {
    return std::pair(each.arena, each.range.end) <= std::pair(arena, range.begin);
  });
  for (; piece != pieces_.end() && piece->arena == arena && piece->range.begin < range.end;
       ++piece) {
    const Range part = piece->range.overlap(range);
    const std::int64_t first = piece->offset + part.begin - piece->range.begin;
    File::open_to_read(folder / share_name(step, piece->owner))
        .read_at(first * bytes_per_element(DataType::kFloat32),
                 std::as_writable_bytes(values.subspan(part.begin - range.begin, part.size())));
  }
}

}  // namespace halay

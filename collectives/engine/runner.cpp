#include "collectives/engine/runner.h"

#include <utility>

#include "core/comm/collective_traits.h"

namespace halay::collectives {
namespace {

// Training repeats a few sizes, but other callers could grow the cache without bound.
constexpr std::size_t kCachedPlans = 1024;

}  // namespace

Runner::Runner(Transport& transport, std::int64_t segment_bytes)
    : transport_(transport),
      segment_bytes_(segment_bytes),
      topology_(transport.host_ids(), transport.rank()),
      message_handshake_(transport, topology_.all),
      executor_(transport, segment_bytes) {}

void Runner::use_shared_memory(std::shared_ptr<std::byte> window) {
  topology_.shares_memory = true;
  plans_.clear();
  slots_.emplace(std::move(window), topology_.own_host);
  shared_handshake_.emplace(*slots_);
  shared_executor_.emplace(*slots_, windows_);
}

void Runner::begin(const Collective& collective, Algorithm algorithm) {
  const char* name = name_of(collective.kind).data();  // NOLINT(bugprone-*): it is a literal
  span_.emplace(trace::Record{.name = name,
                              .track = trace::Track::kCollectives,
                              .number = collective.bucket,
                              .bytes = collective.buffer.bytes()});
  const bool sums_at_once =
      topology_.hosts.size() == 1 && topology_.shares_memory && algorithm == Algorithm::kAuto;
  is_widened_ = topology_.all.size() > 1 && Widening::is_needed(collective, sums_at_once);
  collective_ = is_widened_ ? &widening_.begin(collective) : &collective;
  next_stage_ = 0;
  divisor_ =
      is_reduction(collective) && collective.op == ReduceOp::kAverage ? topology_.all.size() : 1;
  plan_ = &plan_for(Signature::of(*collective_, algorithm));
  begin_handshake(Signature::of(collective, algorithm));
}

const Runner::Plan& Runner::plan_for(const Signature& signature) {
  if (const auto found = plans_.find(signature); found != plans_.end()) return found->second;
  if (plans_.size() == kCachedPlans) plans_.clear();
  Plan plan{.route = plan_route(*collective_, topology_, signature.algorithm)};
  for (const Stage& stage : plan.route.stages) {
    const bool messages = stage.method != Stage::Method::kSharedMemory;
    plan.pipelines.push_back(make_pipeline(messages ? stage.schedule() : Schedule(),
                                           segment_bytes_ / bytes_per_element(signature.type)));
  }
  if (signature.order == Order::kAsAllreduce) {
    plan.own_shard = allreduce_shards(signature.elements, signature.granule, topology_,
                                      signature.algorithm)[topology_.rank];
  } else if (signature.kind != Collective::Kind::kAlltoall) {
    plan.own_shard = shards_of(*collective_, topology_.all.size())[topology_.rank];
  }
  return plans_[signature] = std::move(plan);
}

void Runner::begin_handshake(const Signature& signature) {
  phase_ = handshake_ = plan_->route.handshake_in_shared_memory
                            ? static_cast<Handshake*>(&*shared_handshake_)
                            : &message_handshake_;
  if (!plan_->route.ends_with_handshake) return handshake_->begin(signature, {}, 0);
  const BufferView& buffer = collective_->buffer;
  std::byte* payload = handshake_->next_payload();
  if (is_reduction(*collective_)) {
    std::copy_n(buffer.data, buffer.bytes(), payload);
    const int divisor = plan_->route.handshake_in_shared_memory ? std::exchange(divisor_, 1) : 1;
    return handshake_->begin(signature, {buffer.type, collective_->op, divisor}, buffer.elements);
  }
  // An allgather or a broadcast is done as a sum of bytes, in which only the owner of each byte
  // gives a nonzero value.
  const BufferView shard = buffer.slice(plan_->own_shard);
  std::fill_n(payload, buffer.bytes(), std::byte{});
  std::copy_n(shard.data, shard.bytes(), payload + (shard.data - buffer.data));
  handshake_->begin(signature, {DataType::kUint8}, buffer.bytes());
}

bool Runner::advance() {
  bool moved = false;
  while (phase_ != nullptr) {
    moved = phase_->advance() || moved;
    if (!phase_->finished()) return moved;
    phase_ = handshake_->signature_check().all_match() ? next_phase() : nullptr;
  }
  if (handshake_->signature_check().all_match() && !collective_->check_only) complete();
  span_.reset();
  return true;
}

Phase* Runner::next_phase() {
  if (next_stage_ == plan_->route.stages.size()) return nullptr;
  const Stage& stage = plan_->route.stages[next_stage_++];
  if (stage.method != Stage::Method::kSharedMemory) {
    executor_.begin(plan_->pipelines[next_stage_ - 1], *collective_,
                    stage.compressed ? collective_->compression : Compression::kNone);
    return &executor_;
  }
  const int divisor = topology_.hosts.size() == 1 ? std::exchange(divisor_, 1) : 1;
  shared_executor_->begin(
      stage, collective_->buffer, {collective_->buffer.type, collective_->op, divisor},
      collective_->order == Order::kByRank ? collective_->result.data : nullptr);
  return &*shared_executor_;
}

void Runner::complete() {
  const BufferView& buffer = collective_->buffer;
  if (plan_->route.ends_with_handshake) handshake_->write_result(buffer.data);
  const std::vector<Stage>& stages = plan_->route.stages;
  if (collective_->order == Order::kByRank && stages.empty())
    Reduction{buffer.type}.into(collective_->result.data, buffer.data, buffer.elements);
  // The second half of an allreduce would round the sums.
  if (!stages.empty() && stages.back().compressed && !stages.back().gathers)
    executor_.round_as_if_sent(buffer.slice(plan_->own_shard));
  if (divisor_ != 1) {
    const BufferView sums =
        collective_->kind == Collective::Kind::kAllreduce ? buffer : buffer.slice(plan_->own_shard);
    Reduction{sums.type, ReduceOp::kSum, divisor_}.apply(std::array<const std::byte*, 1>{sums.data},
                                                         {&sums.data, 1}, sums.elements);
  }
  if (is_widened_) widening_.end();
  if (collective_->kind == Collective::Kind::kAlltoall) {
    const int rank = topology_.rank;
    const BufferView own =
        buffer.slice(send_ranges(*collective_, rank, topology_.all.size())[rank]);
    std::copy_n(
        own.data, own.bytes(),
        collective_->result.slice(receive_ranges(*collective_, rank, topology_.all.size())[rank])
            .data);
  }
}

std::optional<std::string> Runner::mismatch() const {
  if (handshake_->signature_check().all_match()) return std::nullopt;
  return handshake_->signature_check().describe(transport_);
}

}  // namespace halay::collectives

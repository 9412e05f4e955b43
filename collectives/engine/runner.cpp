#include "collectives/engine/runner.h"

#include <utility>

namespace halay::collectives {
namespace {

// Training repeats a few sizes for ever; other callers must not grow the cache without end.
constexpr std::size_t kCachedPlans = 1024;

}  // namespace

Runner::Runner(Transport& transport, std::int64_t segment_bytes)
    : transport_(transport),
      segment_bytes_(segment_bytes),
      layout_(transport.host_ids(), transport.rank()),
      message_opening_(transport, layout_.all),
      executor_(transport, segment_bytes) {}

void Runner::use_board(std::shared_ptr<std::byte> window) {
  layout_.shares_memory = true;
  plans_.clear();
  board_.emplace(std::move(window), layout_.own_host);
  board_opening_.emplace(*board_);
  shared_executor_.emplace(*board_, windows_);
}

void Runner::begin(const Collective& collective, Algorithm algorithm) {
  const char* name = name_of(collective.kind).data();  // NOLINT(bugprone-*): it is a literal
  span_.emplace(trace::Record{.name = name,
                              .track = trace::Track::kCollectives,
                              .number = collective.bucket,
                              .bytes = collective.buffer.bytes()});
  const bool sums_at_once =
      layout_.hosts.size() == 1 && layout_.shares_memory && algorithm == Algorithm::kAuto;
  is_widened_ = layout_.all.size() > 1 && Widening::is_needed(collective, sums_at_once);
  collective_ = is_widened_ ? &widening_.begin(collective) : &collective;
  next_stage_ = 0;
  divisor_ = collective.reduces() && collective.op == ReduceOp::kAverage ? layout_.all.size() : 1;
  plan_ = &plan_for(Signature::of(*collective_, algorithm));
  open(Signature::of(collective, algorithm));
}

const Runner::Plan& Runner::plan_for(const Signature& signature) {
  if (const auto found = plans_.find(signature); found != plans_.end()) return found->second;
  if (plans_.size() == kCachedPlans) plans_.clear();
  Plan plan{.route = plan_route(*collective_, layout_, signature.algorithm)};
  for (const Stage& stage : plan.route.stages) {
    const bool messages = stage.way != Stage::Way::kSharedMemory;
    plan.pipelines.push_back(make_pipeline(messages ? stage.schedule() : Schedule(),
                                           segment_bytes_ / bytes_per_element(signature.type)));
  }
  if (signature.kind != Collective::Kind::kAlltoall)
    plan.own_shard = collective_->shards(layout_.all.size())[layout_.rank];
  return plans_[signature] = std::move(plan);
}

void Runner::open(const Signature& signature) {
  phase_ = opening_ = plan_->route.opens_in_shared_memory ? static_cast<Opening*>(&*board_opening_)
                                                          : &message_opening_;
  if (!plan_->route.ends_with_opening) return opening_->begin(signature, {}, 0);
  const BufferView& buffer = collective_->buffer;
  std::byte* payload = opening_->next_payload();
  if (collective_->reduces()) {
    std::copy_n(buffer.data, buffer.bytes(), payload);
    const int divisor = plan_->route.opens_in_shared_memory ? std::exchange(divisor_, 1) : 1;
    return opening_->begin(signature, {buffer.type, collective_->op, divisor}, buffer.elements);
  }
  // To gather is to add up bytes, each of which only one rank gives.
  const BufferView shard = buffer.slice(plan_->own_shard);
  std::fill_n(payload, buffer.bytes(), std::byte{});
  std::copy_n(shard.data, shard.bytes(), payload + (shard.data - buffer.data));
  opening_->begin(signature, {DataType::kUint8}, buffer.bytes());
}

bool Runner::advance() {
  bool moved = false;
  while (phase_ != nullptr) {
    moved = phase_->advance() || moved;
    if (!phase_->finished()) return moved;
    phase_ = opening_->verdict().unanimous() ? next_phase() : nullptr;
  }
  if (opening_->verdict().unanimous() && !collective_->check_only) complete();
  span_.reset();
  return true;
}

Phase* Runner::next_phase() {
  if (next_stage_ == plan_->route.stages.size()) return nullptr;
  const Stage& stage = plan_->route.stages[next_stage_++];
  if (stage.way != Stage::Way::kSharedMemory) {
    executor_.begin(plan_->pipelines[next_stage_ - 1], *collective_,
                    stage.compressed ? collective_->compression : Compression::kNone);
    return &executor_;
  }
  const int divisor = layout_.hosts.size() == 1 ? std::exchange(divisor_, 1) : 1;
  shared_executor_->begin(stage, collective_->buffer,
                          {collective_->buffer.type, collective_->op, divisor});
  return &*shared_executor_;
}

void Runner::complete() {
  const BufferView& buffer = collective_->buffer;
  if (plan_->route.ends_with_opening) opening_->write_result(buffer.data);
  if (divisor_ != 1) {
    const BufferView sums =
        collective_->kind == Collective::Kind::kAllreduce ? buffer : buffer.slice(plan_->own_shard);
    Reduction{sums.type, ReduceOp::kSum, divisor_}.apply(std::array<const std::byte*, 1>{sums.data},
                                                         {&sums.data, 1}, sums.elements);
  }
  if (is_widened_) widening_.end();
  if (collective_->kind == Collective::Kind::kAlltoall) {
    const int rank = layout_.rank;
    const BufferView own = buffer.slice(collective_->outgoing(rank, layout_.all.size())[rank]);
    std::copy_n(
        own.data, own.bytes(),
        collective_->result.slice(collective_->incoming(rank, layout_.all.size())[rank]).data);
  }
}

std::optional<std::string> Runner::mismatch() const {
  if (opening_->verdict().unanimous()) return std::nullopt;
  return opening_->verdict().describe(transport_);
}

}  // namespace halay::collectives

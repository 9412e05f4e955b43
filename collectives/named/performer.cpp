#include "collectives/named/performer.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "collectives/device/gpu_communicator.h"
#include "collectives/named/adasum.h"
#include "collectives/named/gpu_turn.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

using Kind = Collective::Kind;

std::int64_t sum_of(std::span<const std::int64_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

void append_elements(const Extent& extent, std::vector<std::int64_t>& sizes) {
  for (const std::int64_t rows : extent.rows) sizes.push_back(rows * extent.row_elements);
}

}  // namespace

Gpu& Performer::gpu(int number) {
  const std::lock_guard lock(opening_);
  if (!gpu_) {
    gpu_ = open_gpu(number, {});
    number_ = number;
  }
  if (number == number_) return *gpu_;
  throw InputError(fmt::format(
      "a rank uses one GPU, but this one has tensors on cuda:{} and cuda:{}", number_, number));
}

void Performer::prefer_gpu(int number) {
  const std::lock_guard lock(opening_);
  if (!gpu_) number_ = number;
}

std::vector<Received> Performer::perform(const std::vector<SharedNotice>& notices,
                                         const Request* own) {
  const Notice& notice = **std::find_if(notices.begin(), notices.end(),
                                        [](const SharedNotice& given) { return given != nullptr; });
  std::unique_lock<std::mutex> turn;
  if (notice.on_gpu) {
    turn = take_gpu_turn(group_);
    connect_gpu();
  }
  if (own != nullptr && own->ready) own->ready->hold(Queue::kCompute);

  std::vector<Received> results;
  for (std::size_t part = 0; part < notice.extents.size(); ++part) {
    if (own != nullptr) {
      results.push_back(perform_part(notices, notice, part, own->buffers[part]));
      continue;
    }
    const Extent& extent = notice.extents[part];
    const auto zeros = allocate(extent.rows[0] * extent.row_elements, extent.type, notice.on_gpu);
    perform_part(notices, notice, part, zeros->view());
    if (notice.on_gpu) gpu_->drain(Queue::kCompute);
  }
  if (notice.on_gpu) gpu_->drain(Queue::kCompute);
  return results;
}

Received Performer::perform_part(const std::vector<SharedNotice>& notices, const Notice& notice,
                                 std::size_t part, BufferView buffer) {
  if (notice.adasum != Notice::Adasum::kNo) {
    adasum(group_, buffer, notice.adasum == Notice::Adasum::kOverHosts);
    return {};
  }

  Collective collective{
      .kind = notice.kind, .buffer = buffer, .op = notice.op, .root = notice.root};
  const Extent& extent = notice.extents[part];
  const int rank = group_.rank();
  Received received;
  if (notice.kind == Kind::kReduceScatter) append_elements(extent, collective.sizes);
  if (notice.kind == Kind::kAllgather || notice.kind == Kind::kAlltoall) {
    for (const SharedNotice& peer : notices) {
      append_elements(peer->extents[part], collective.sizes);
      received.rows.push_back(peer->extents[part].rows[notice.kind == Kind::kAlltoall ? rank : 0]);
    }
    received.memory =
        allocate(sum_of(received.rows) * extent.row_elements, extent.type, notice.on_gpu);
    (notice.kind == Kind::kAlltoall ? collective.result : collective.buffer) =
        received.memory->view();
  }
  if (notice.kind == Kind::kAllgather) {
    const BufferView shard = collective.buffer.slice(collective.shards(group_.size())[rank]);
    if (notice.on_gpu) {
      gpu_->copy(buffer, shard, Queue::kCompute);
    } else {
      std::copy_n(buffer.data, buffer.bytes(), shard.data);
    }
  }
  (notice.on_gpu ? *gpu_group_ : group_).run(collective);
  return received;
}

void Performer::connect_gpu() {
  if (gpu_group_) return;
  std::unique_lock lock(opening_);
  if (!gpu_) gpu_ = open_gpu(number_, {});
  lock.unlock();
  gpu_group_ = connect_gpus(group_, gpu_.get(), timeout_);
}

std::shared_ptr<Buffer> Performer::allocate(std::int64_t elements, DataType type, bool on_gpu) {
  if (on_gpu) {
    return {new Buffer(gpu_->allocate(elements, type)),
            [outliving = gpu_](const Buffer* buffer) { delete buffer; }};
  }
  void* data = std::calloc(elements + 1, bytes_per_element(type));
  if (data == nullptr) throw std::bad_alloc();
  return std::make_shared<Buffer>(BufferView{static_cast<std::byte*>(data), elements, type},
                                  std::free);
}

void Performer::close() {
  if (!gpu_group_) return;
  const auto turn = take_gpu_turn(group_);
  gpu_group_->close();
}

}  // namespace halay::collectives

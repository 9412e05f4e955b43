// Defines the module halay._native, which halay/_native.pyi documents.

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/comm/placement.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/session.h"
#include "launcher/python/native/channel.h"
#include "launcher/python/native/process.h"

namespace halay::python {
namespace {

namespace nb = nanobind;
using collectives::Mailbox;
using collectives::Negotiator;
using collectives::Outcome;
using collectives::RequestHeader;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_enums(const nb::module_& module) {
  using Kind = Collective::Kind;
  nb::enum_<Kind>(module, "Kind")
      .value("allreduce", Kind::kAllreduce)
      .value("reducescatter", Kind::kReduceScatter)
      .value("allgather", Kind::kAllgather)
      .value("broadcast", Kind::kBroadcast)
      .value("barrier", Kind::kBarrier)
      .value("alltoall", Kind::kAlltoall);
  nb::enum_<ReduceOp>(module, "Reduction")
      .value("Sum", ReduceOp::kSum)
      .value("Min", ReduceOp::kMin)
      .value("Max", ReduceOp::kMax)
      .value("Average", ReduceOp::kAverage)
      .value("Product", ReduceOp::kProduct);
  nb::enum_<RequestHeader::Adasum>(module, "Adasum")
      .value("no", RequestHeader::Adasum::kNo)
      .value("over_ranks", RequestHeader::Adasum::kOverRanks)
      .value("over_hosts", RequestHeader::Adasum::kOverHosts);
}

int place(const Session& session) {
  Communicator& world = session.world();
  const Placement placement = place_rank(world, session.local_ranks(), 0);
  if (world.size() > 1)
    log_placements(world, counted(placement.threads, "thread"), placement.cores,
                   session.transport());
  warn_once(world, placement.advice);
  warn_once(world, session.network_advice());
  return placement.threads;
}

std::uint64_t checksum_of(const std::vector<Array>& arrays) {
  Checksum sum;
  for (const Array& array : arrays)
    sum.add({static_cast<const std::byte*>(array.data()), array.nbytes()});
  return sum.value();
}

void bind_groups(const nb::module_& module) {
  nb::class_<Communicator>(module, "Group")
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def("host_of", &Communicator::host_of)
      .def("split", &Communicator::split, WithoutGil());
  nb::class_<Session>(module, "Session")
      .def(
          "__init__", [](Session* self, double timeout) { new (self) Session(Seconds(timeout)); },
          WithoutGil())
      .def_prop_ro("world", &Session::world)
      .def("subgroup", &Session::subgroup, WithoutGil())
      .def("place", &place, WithoutGil())
      .def("close", &Session::close, WithoutGil());
}

void open_channel(Negotiator* self, std::unique_ptr<Communicator> group,
                  std::vector<std::string> ranks, double timeout, double warning, double silence,
                  int default_gpu) {
  new (self) Negotiator(std::move(group), std::move(ranks),
                        {Seconds(timeout), Seconds(warning), Seconds(silence), default_gpu});
}

void bind_operations(const nb::module_& module) {
  nb::class_<Outcome>(module, "Outcome")
      .def_ro("failure", &Outcome::failure)
      .def_ro("last_to_join", &Outcome::last_to_join)
      .def_ro("peer", &Outcome::peer)
      .def_ro("matched_nanoseconds", &Outcome::matched_nanoseconds)
      .def_ro("ended_nanoseconds", &Outcome::ended_nanoseconds);
  nb::class_<Operation>(module, "Operation")
      .def("done", &Operation::done)
      .def("wait", &Operation::wait, nb::rv_policy::reference_internal)
      .def("wait_for",
           [](const Operation& self, double limit) { return self.wait_for(Seconds(limit)); })
      .def("received_rows", &Operation::received_rows)
      .def("received", &Operation::received)
      .def("copy_received", &Operation::copy_received)
      .def("hold", &Operation::hold)
      .def("release_arrays", &Operation::release_arrays);

  const auto announce = [](RequestHeader::Type type) {
    return [type](Negotiator& self) { return Operation(self.submit({.header = {.type = type}})); };
  };
  nb::class_<Negotiator>(module, "Channel")
      .def("__init__", &open_channel)
      .def("submit",
           [](Negotiator& self, std::string name, std::string signature, Collective::Kind kind,
              ReduceOp op, RequestHeader::Adasum adasum, int root, const std::vector<Part>& parts) {
             return submit(self,
                           {RequestHeader::Type::kOperation, std::move(name), std::move(signature),
                            kind, op, adasum, root},
                           parts);
           })
      .def("join", announce(RequestHeader::Type::kJoin))
      .def("leave", announce(RequestHeader::Type::kLeave))
      .def("has_ended", &Negotiator::has_ended)
      .def("prefer_gpu", &Negotiator::prefer_gpu)
      .def("stream", &input_stream);
}

void bind_mailbox(const nb::module_& module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def(
          "__init__",
          [](Mailbox* self, std::vector<std::string> ranks, double silence) {
            new (self) Mailbox(std::move(ranks), Seconds(silence));
          },
          WithoutGil())
      .def("submit",
           [](Mailbox& self, bool is_send, std::vector<int> peers, std::string name,
              std::string signature, const Array& array, double timeout) {
             return submit(self,
                           {is_send,
                            std::move(peers),
                            std::move(name),
                            std::move(signature),
                            {},
                            Seconds(timeout)},
                           array);
           })
      .def("leave", &Mailbox::leave);
}

void translate_errors(const nb::module_& module) {
  const nb::exception<Error> internal_error(module, "HorovodInternalError", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InputError& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
  });
}

}  // namespace
}  // namespace halay::python

NB_MODULE(_native, module) {      // NOLINT(performance-unnecessary-value-param)
  using namespace halay::python;  // NOLINT(google-build-using-namespace)
  // Leaks are expected, since a failing rank exits without closing or freeing what other threads
  // are using.
  nanobind::set_leak_warnings(false);
  translate_errors(module);
  bind_enums(module);
  bind_groups(module);
  bind_operations(module);
  bind_mailbox(module);
  bind_process(module);
  module.def("as_bfloat16", &as_bfloat16);
  module.def("checksum", &checksum_of);
  module.def("now", &halay::trace::now);
  module.def("info", [](const std::string& message) { halay::log::info(message); });
  module.def("warn", [](const std::string& message) { halay::log::alert(message); });
  module.def("fail", [](const std::string& message) { halay::log::error(message); });
  module.def("keep_for_ever", [](nanobind::handle object) { object.inc_ref(); });
  module.attr("cuda_built") = HALAY_CUDA_BUILT != 0;
  module.attr("nccl_version") = HALAY_NCCL_VERSION;
}

#include "collectives/transport/mpi_network.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/path.h"

namespace halay::collectives {
namespace {

namespace fs = std::filesystem;

/// Returns the name of an InfiniBand adapter with an active port, or "". RoCE ports count only with
/// `ethernet_too`, since many are plain network cards on switches that were never set up for RoCE.
std::string active_adapter(bool ethernet_too) {
  std::error_code ignored;
  for (const auto& adapter : fs::directory_iterator("/sys/class/infiniband", ignored)) {
    for (const auto& port : fs::directory_iterator(adapter.path() / "ports", ignored)) {
      std::string number;
      std::string state;
      std::string link;
      std::ifstream(port.path() / "state") >> number >> state;
      std::ifstream(port.path() / "link_layer") >> link;
      if (state == "ACTIVE" && (ethernet_too || link != "Ethernet"))
        return adapter.path().filename().string();
    }
  }
  return "";
}

/// Returns the value of `pml` in one of Open MPI's parameter files, or "".
std::string pml_in(const Path& file) {
  std::ifstream lines(file);
  std::string value;
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> sides = split_list(line, '=');
    if (sides.size() == 2 && sides[0] == "pml") value = sides[1];
  }
  return value;
}

/// Returns whether Open MPI has chosen the component that owns `setting`. Open MPI closes the other
/// components and unregisters their settings. MPI's tool interface is avoided, since it would open
/// them all again.
bool is_chosen(const char* setting) {
  const auto find = reinterpret_cast<int (*)(const char*, int*)>(
      dlsym(RTLD_DEFAULT, "mca_base_var_find_by_name"));
  int index = 0;
  return find != nullptr && find(setting, &index) == 0;
}

}  // namespace

void prepare_open_mpi() {
  const Path users_file = Path(environment_text("HOME").value_or("")) / ".openmpi/mca-params.conf";
  if (!active_adapter(false).empty() && pml_in(users_file).empty() &&
      pml_in("/etc/openmpi/openmpi-mca-params.conf") == "^ucx")
    setenv("OMPI_MCA_pml", "ucx,cm,ob1", 0);

  // Shared windows do not use UCX, but creating one would start UCX, which may print errors.
  const std::string given = environment_text("OMPI_MCA_osc").value_or("^ucx");
  const std::vector<std::string> listed = split_list(given);
  const bool lacks_sm =
      !given.starts_with('^') && std::find(listed.begin(), listed.end(), "sm") == listed.end();
  setenv("OMPI_MCA_osc", (lacks_sm ? given + ",sm" : given).c_str(), 1);
}

std::string network_name() {
  for (const auto& [setting, name] : {std::pair("pml_ucx_priority", "UCX"),
                                      {"mtl_ofi_priority", "libfabric"},
                                      {"mtl_psm2_priority", "PSM2"},
                                      {"btl_openib_exclusivity", "InfiniBand verbs"},
                                      {"btl_usnic_exclusivity", "usNIC"},
                                      {"btl_tcp_exclusivity", "TCP"}}) {
    if (is_chosen(setting)) return name;
  }
  return "MPI's network";
}

std::string unused_network_advice() {
  const std::string adapter = active_adapter(true);
  if (adapter.empty() || network_name() != "TCP") return "";
  return fmt::format(
      "{} has an active InfiniBand or RoCE port on {}, but MPI uses TCP; set OMPI_MCA_pml=ucx, "
      "with a UCX that was built with --enable-mt",
      host_name(), adapter);
}

}  // namespace halay::collectives

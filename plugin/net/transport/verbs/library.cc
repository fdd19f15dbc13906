#include "net/transport/verbs/library.h"

#include <dlfcn.h>

#include "common/error.h"

namespace braid::verbs {
namespace {

template <typename Function>
void findIn(void* handle, Function*& function, const char* name, const char* version) {
  function = reinterpret_cast<Function*>(::dlvsym(handle, name, version));
}

}  // namespace

Library Library::load(const std::string& file) {
  void* handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Error(Fault::kSystem, "{}; install rdma-core's libibverbs", ::dlerror());
  const auto find = [&](auto& function, const char* name, const char* version) {
    findIn(handle, function, name, version);
  };
  const auto require = [&](auto& function, const char* name) {
    find(function, name, "IBVERBS_1.1");
    if (function == nullptr) throw Error(Fault::kSystem, "{} has no {}; install rdma-core's libibverbs", file, name);
  };

  Library library{.handle = handle};
  require(library.getDeviceList, "ibv_get_device_list");
  require(library.freeDeviceList, "ibv_free_device_list");
  require(library.openDevice, "ibv_open_device");
  require(library.closeDevice, "ibv_close_device");
  require(library.queryDevice, "ibv_query_device");
  require(library.queryPort, "ibv_query_port");
  require(library.queryGid, "ibv_query_gid");
  require(library.allocPd, "ibv_alloc_pd");
  require(library.deallocPd, "ibv_dealloc_pd");
  require(library.regMr, "ibv_reg_mr");
  require(library.deregMr, "ibv_dereg_mr");
  require(library.createCq, "ibv_create_cq");
  require(library.destroyCq, "ibv_destroy_cq");
  require(library.createSrq, "ibv_create_srq");
  require(library.destroySrq, "ibv_destroy_srq");
  require(library.createQp, "ibv_create_qp");
  require(library.modifyQp, "ibv_modify_qp");
  require(library.destroyQp, "ibv_destroy_qp");
  require(library.forkInit, "ibv_fork_init");
  require(library.getAsyncEvent, "ibv_get_async_event");
  require(library.ackAsyncEvent, "ibv_ack_async_event");
  require(library.eventText, "ibv_event_type_str");
  require(library.statusText, "ibv_wc_status_str");
  find(library.regMrIova2, "ibv_reg_mr_iova2", "IBVERBS_1.8");
  find(library.queryEce, "ibv_query_ece", "IBVERBS_1.10");
  find(library.setEce, "ibv_set_ece", "IBVERBS_1.10");
  find(library.queryGidEx, "_ibv_query_gid_ex", "IBVERBS_1.11");
  find(library.regDmaBufMr, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
  find(library.queryPortSpeed, "ibv_query_port_speed", "IBVERBS_1.16");
  return library;
}

// A provider may also be built into the library.
void Library::findProvider() {
  void* const loaded = ::dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const provider = loaded != nullptr ? loaded : handle;
  findIn(provider, dataDirectPath, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25");
  findIn(provider, regDataDirectMr, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25");
}

}  // namespace braid::verbs

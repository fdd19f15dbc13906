#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace braid::verbs {

// libibverbs, loaded at run time so that the plugin also loads where there is none. It is never unloaded.
// Posting and polling need no entry here: verbs.h does them through each context's own table.
struct Library {
  // Throws if the file or a required function is missing.
  static Library load(const std::string& file);
  // Comes after getDeviceList(), which loads the providers.
  void findProvider();

  ibv_device** (*getDeviceList)(int*);
  void (*freeDeviceList)(ibv_device**);
  ibv_context* (*openDevice)(ibv_device*);
  int (*closeDevice)(ibv_context*);
  int (*queryDevice)(ibv_context*, ibv_device_attr*);
  int (*queryPort)(ibv_context*, uint8_t, ibv_port_attr*);
  int (*queryGid)(ibv_context*, uint8_t, int, ibv_gid*);
  ibv_pd* (*allocPd)(ibv_context*);
  int (*deallocPd)(ibv_pd*);
  ibv_mr* (*regMr)(ibv_pd*, void*, size_t, int);
  int (*deregMr)(ibv_mr*);
  ibv_cq* (*createCq)(ibv_context*, int, void*, ibv_comp_channel*, int);
  int (*destroyCq)(ibv_cq*);
  ibv_srq* (*createSrq)(ibv_pd*, ibv_srq_init_attr*);
  int (*destroySrq)(ibv_srq*);
  ibv_qp* (*createQp)(ibv_pd*, ibv_qp_init_attr*);
  int (*modifyQp)(ibv_qp*, ibv_qp_attr*, int);
  int (*destroyQp)(ibv_qp*);
  int (*forkInit)();
  int (*getAsyncEvent)(ibv_context*, ibv_async_event*);
  void (*ackAsyncEvent)(ibv_async_event*);
  const char* (*eventText)(ibv_event_type);
  const char* (*statusText)(ibv_wc_status);

  // Null in older releases.
  ibv_mr* (*regMrIova2)(ibv_pd*, void*, size_t, uint64_t, unsigned);
  ibv_mr* (*regDmaBufMr)(ibv_pd*, uint64_t, size_t, uint64_t, int, int);
  int (*queryEce)(ibv_qp*, ibv_ece*);
  int (*setEce)(ibv_qp*, ibv_ece*);
  int (*queryGidEx)(ibv_context*, uint32_t, uint32_t, ibv_gid_entry*, uint32_t, size_t);
  int (*queryPortSpeed)(ibv_context*, uint32_t, uint64_t*);

  // These are the mlx5 provider's, and null until findProvider() has found them.
  int (*dataDirectPath)(ibv_context*, char*, size_t);
  ibv_mr* (*regDataDirectMr)(ibv_pd*, uint64_t, size_t, uint64_t, int, int, int);

  void* handle;
};

}  // namespace braid::verbs

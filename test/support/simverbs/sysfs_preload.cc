// For LD_PRELOAD: answers the few questions that NCCL puts to sysfs about an RDMA device, for the simulated ones.
// They appear as the ports of one PCI card, on a machine without a peer-memory module, unless SIMVERBS_FAR or
// SIMVERBS_GPU says otherwise.
#undef _FORTIFY_SOURCE  // it would define these functions inline

#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr std::string_view kBus = "/sys/devices/pciffff:00/ffff:00:";

bool isOn(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr && std::strtol(value, nullptr, 10) == 1;
}

bool isPeerMemorySign(std::string_view path) {
  return path.starts_with("/sys/module/nvidia_peermem") || path.starts_with("/sys/kernel/mm/memory_peers");
}

int notFound() {
  errno = ENOENT;
  return -1;
}

template <typename Function>
Function* lookUp(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// The contents of a gid_attrs/types file, or null for an empty slot.
const char* gidType(unsigned device, unsigned index) {
  void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  int count = 0;
  ibv_device** const list = lookUp<decltype(ibv_get_device_list)>(library, "ibv_get_device_list")(&count);
  ibv_gid_entry entry{};
  bool found = false;
  if (device < static_cast<unsigned>(count)) {
    if (ibv_context* context = lookUp<decltype(ibv_open_device)>(library, "ibv_open_device")(list[device])) {
      auto* const query = lookUp<decltype(_ibv_query_gid_ex)>(library, "_ibv_query_gid_ex");
      found = query(context, 1, index, &entry, 0, sizeof entry) == 0;
      lookUp<decltype(ibv_close_device)>(library, "ibv_close_device")(context);
    }
  }
  lookUp<decltype(ibv_free_device_list)>(library, "ibv_free_device_list")(list);
  dlclose(library);
  if (!found) return nullptr;
  return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2\n" : "IB/RoCE v1\n";
}

int openText(const char* text) {
  // In sysfs an empty slot opens, and then fails to read with EINVAL. So does an epoll descriptor.
  if (text == nullptr) return epoll_create1(EPOLL_CLOEXEC);
  const int fd = memfd_create("simverbs-sysfs", MFD_CLOEXEC);
  if (fd < 0 || pwrite(fd, text, std::strlen(text), 0) >= 0) return fd;
  close(fd);
  return -1;
}

int openPath(const char* path, int flags, va_list arguments) {
  unsigned device = 0;
  unsigned index = 0;
  if (std::sscanf(path, "/sys/class/infiniband/sim%u/ports/1/gid_attrs/types/%u", &device, &index) == 2) {
    return openText(gidType(device, index));
  }
  if (isPeerMemorySign(path)) return isOn("SIMVERBS_GPU") ? openText("simverbs\n") : notFound();
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return lookUp<int(const char*, int, ...)>(RTLD_NEXT, "open")(path, flags, creates ? va_arg(arguments, mode_t) : 0);
}

}  // namespace

extern "C" {

char* realpath(const char* path, char* resolved) noexcept {
  const std::string_view name = path == nullptr ? "" : path;
  char answer[64] = "/sys/bus/pci";
  unsigned device = 0;
  if (name.ends_with("/device") && std::sscanf(path, "/sys/class/infiniband/sim%u/", &device) == 1) {
    if (isOn("SIMVERBS_FAR")) {
      std::snprintf(answer, sizeof answer, "%s%02x.0/ffff:%02x:00.0", kBus.data(), device + 1, device + 1);
    } else {
      std::snprintf(answer, sizeof answer, "%s00.%x", kBus.data(), device);
    }
  } else if (!name.starts_with(kBus) || !name.ends_with("/subsystem")) {
    return lookUp<char*(const char*, char*)>(RTLD_NEXT, __func__)(path, resolved);
  }
  return resolved == nullptr ? strdup(answer) : static_cast<char*>(std::memcpy(resolved, answer, sizeof answer));
}

int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const int fd = openPath(path, flags, arguments);
  va_end(arguments);
  return fd;
}

int access(const char* path, int mode) noexcept {
  if (isPeerMemorySign(path)) return isOn("SIMVERBS_GPU") ? 0 : notFound();
  return lookUp<int(const char*, int)>(RTLD_NEXT, __func__)(path, mode);
}

}  // extern "C"

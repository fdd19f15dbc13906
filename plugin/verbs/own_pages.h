#pragma once

#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace braid::verbs {

inline size_t pageBytes() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

struct FreePages {
  void operator()(void* pages) const { std::free(pages); }
};

template <typename T>
using OwnPages = std::unique_ptr<T, FreePages>;

// For memory that will be registered: fork protection hides all of a registered page from a child.
template <typename T>
OwnPages<T> makeOnOwnPages() {
  static_assert(std::is_trivially_destructible_v<T>);
  const size_t page = pageBytes();
  void* pages = std::aligned_alloc(page, (sizeof(T) + page - 1) / page * page);
  if (pages == nullptr) throw std::bad_alloc();
  return OwnPages<T>(new (pages) T{});
}

}  // namespace braid::verbs

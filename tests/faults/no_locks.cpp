// When this library is preloaded, file locks fail as they do on Lustre mounted with noflock. With
// HALAY_TEST_LOCKS=local every lock is granted, as it is to two hosts under localflock.
#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int fcntl(int descriptor, int command, ...) {
  if (command == F_OFD_SETLK) {
    errno = ENOSYS;
    return std::getenv("HALAY_TEST_LOCKS") != nullptr ? 0 : -1;
  }
  std::va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  static const auto real = reinterpret_cast<decltype(&fcntl)>(dlsym(RTLD_NEXT, "fcntl"));
  return real(descriptor, command, argument);
}

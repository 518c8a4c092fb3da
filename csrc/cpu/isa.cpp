#include "cpu/isa.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace fastfs {

std::vector<std::string> available_isas() {
  std::vector<std::string> names = {"baseline"};
#ifdef FASTFS_X86
  __builtin_cpu_init();
  // The kernels also use F16C, which every processor with these two has.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    names.push_back("avx512");
  }
#endif
  return names;
}

static std::atomic<Isa> chosen{static_cast<Isa>(available_isas().size() - 1)};

Isa current_isa() { return chosen; }

void set_isa(const std::string& name) {
  const auto names = available_isas();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    std::string listed;
    for (const auto& each : names) listed += " " + each;
    throw std::invalid_argument("no instruction set '" + name + "' here; this machine has" +
                                listed);
  }
  chosen = static_cast<Isa>(found - names.begin());
}

bool has_dotprod() {
#if defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__aarch64__) && defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present;
#else
  return false;
#endif
}

}  // namespace fastfs

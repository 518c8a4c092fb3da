// The run-time choice of instruction set.
#pragma once

#include <string>
#include <vector>

namespace fastfs {

enum class Isa { baseline, avx2, avx512 };

// The names of those that this machine runs, from the slowest up.
std::vector<std::string> available_isas();

// The fastest available, unless set_isa chose another.
Isa current_isa();

void set_isa(const std::string& name);

// Whether this is an Arm processor with the int8 dot product, which is optional before Armv8.4.
bool has_dotprod();

}  // namespace fastfs

// Bytes that either end can derive from a message's number.
#pragma once

#include "harness/comms.h"

namespace braid::contract {

void fill(const Span& span, size_t message);
testing::AssertionResult holds(const Span& span, size_t message);

void blank(const Span& span);
testing::AssertionResult isBlank(const Span& span);

}  // namespace braid::contract

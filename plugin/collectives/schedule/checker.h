// Proves that a schedule cannot deadlock or race, and that it leaves each chunk where its collective says.
//
// With no race, every run gives what any one run gives. So following the chunks through one order proves them all.
#pragma once

#include "collectives/schedule/order.h"

namespace braid::collective {

// Throws with the rank and the step at fault, or with the limit that the schedule is past.
Order check(const Schedule& schedule);

// Its parts.
void checkRaces(const Schedule& schedule, const Order& order, bool inPlace);
void checkContents(const Schedule& schedule, const Order& order, bool inPlace);

}  // namespace braid::collective

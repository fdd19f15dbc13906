// How a rank brings up the plugin: finds it, loads it and opens its devices.
#pragma once

#include "cli/bench/messages.h"
#include "cli/bench/proxy.h"

namespace braid::bench {

driver::Plugin loadPlugin(const Options& options);
std::vector<Device> openDevices(driver::Plugin& plugin, bool fuse);
Greeting makeGreeting(const Options& options, const driver::Plugin& plugin, const std::vector<Device>& devices);

}  // namespace braid::bench

// Profiles as TOML. docs/reference/profiles.md describes the format.
#pragma once

#include "tuner/profile.h"

namespace braid::tuner {

// Version 2 adds the tables of schedules. A profile with none is written as version 1.
inline constexpr int kProfileVersion = 2;

// A built-in profile, or else the file at that path. Errors give the name, the line, the cause and the fix.
Profile loadProfile(const std::string& nameOrPath);

// `name` is for errors.
Profile parseProfile(std::string_view content, std::string_view name);

// The same text for equal profiles, which parseProfile turns into an equal profile again.
std::string formatProfile(const Profile& profile);

}  // namespace braid::tuner

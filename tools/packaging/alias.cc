// A library with nothing in it, which depends on the plugin and so stands in for a symbolic link to it.
// dlsym looks in a library's dependencies too, and the loader keeps one copy of each.

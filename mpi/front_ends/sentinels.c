/* The shim has these too. A library that is loaded later brings its own copies, and the front end, which may
 * be loaded already, would not see those. Both find the shim's first. */
#define SENTINEL(type, name, length) _Alignas(16) type name[length];
#include "sentinels.h"

#pragma once

// The shared library exports what public headers declare in `namespace CKPT_PUBLIC ckpt`, and
// nothing else.
#define CKPT_PUBLIC [[gnu::visibility("default")]]

#include "command.h"

namespace ckpt::cli {

void define_gc(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

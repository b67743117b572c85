#include "command.h"

namespace ckpt::cli {

void define_diff(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

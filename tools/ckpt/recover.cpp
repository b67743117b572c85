#include "command.h"

namespace ckpt::cli {

void define_recover(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

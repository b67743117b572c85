#include "command.h"

namespace ckpt::cli {

void define_inspect(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

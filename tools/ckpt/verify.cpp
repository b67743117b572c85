#include "command.h"

namespace ckpt::cli {

void define_verify(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

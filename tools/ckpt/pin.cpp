#include "command.h"

namespace ckpt::cli {

void define_pin(Command& command) {
  command.action([] { return kExitError; });
}
void define_unpin(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

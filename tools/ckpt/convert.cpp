#include "command.h"

namespace ckpt::cli {

void define_convert(Command& command) {
  command.action([] { return kExitError; });
}

}  // namespace ckpt::cli

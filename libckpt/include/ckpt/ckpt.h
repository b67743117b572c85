// Opening, saving and walking checkpoints. The other headers each add one job.
#pragma once

#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>
#include <ckpt/writer.h>

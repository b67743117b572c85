// Compiled once for each sanitized target: parsing these is most of the cost of a source file.
#include <ckpt/checkpoint.h>
#include <ckpt/walk.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <memory_resource>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "core/bytes.h"
#include "core/fail.h"

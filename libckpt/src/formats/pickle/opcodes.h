#pragma once

#include <cstdint>

namespace ckpt::formats::pickle {

// Those of protocols 1 to 5; Python's pickletools describes each. A digit at the end is the width
// of the operand, or of its length.
// clang-format off
enum class Op : std::uint8_t {
  protocol = 0x80, frame = 0x95, stop = '.', mark = '(', pop = '0', pop_mark = '1', duplicate = '2',
  put1 = 'q', put4 = 'r', memoize = 0x94, get1 = 'h', get4 = 'j',

  none = 'N', yes = 0x88, no = 0x89, real = 'G',
  unsigned1 = 'K', unsigned2 = 'M', signed4 = 'J', long1 = 0x8a, long4 = 0x8b,
  decimal = 'I', long_decimal = 'L',
  text1 = 0x8c, text4 = 'X', text8 = 0x8d, old_string1 = 'U', old_string4 = 'T',
  bytes1 = 'C', bytes4 = 'B', bytes8 = 0x8e, bytearray8 = 0x96,

  empty_tuple = ')', single = 0x85, pair = 0x86, triple = 0x87, tuple = 't',
  empty_list = ']', list = 'l', append = 'a', append_many = 'e',
  empty_dict = '}', dict = 'd', set_item = 's', set_items = 'u',
  empty_set = 0x8f, add_items = 0x90, frozenset = 0x91,

  global = 'c', stack_global = 0x93, reduce = 'R', build = 'b', persistent = 'Q',
  new_object = 0x81, new_object_with_keywords = 0x92, old_object = 'o',
};
// clang-format on

}  // namespace ckpt::formats::pickle

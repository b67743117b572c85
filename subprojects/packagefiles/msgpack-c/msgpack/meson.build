foreach name : ['pack_template.h', 'sysdep.h']
  configure_file(
    input: f'../cmake/@name@.in',
    output: name,
    configuration: {'MSGPACK_ENDIAN_BIG_BYTE': 0, 'MSGPACK_ENDIAN_LITTLE_BYTE': 1},
  )
endforeach

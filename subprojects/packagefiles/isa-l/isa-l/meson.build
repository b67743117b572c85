# The headers, under the names that they are installed with.
foreach name : ['crc.h', 'igzip_lib.h']
  configure_file(input: '../include' / name, output: name, copy: true)
endforeach

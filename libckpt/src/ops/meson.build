foreach group : ['burn', 'convert', 'examine', 'restore', 'verify']
  subdir(group)
endforeach

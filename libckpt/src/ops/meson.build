foreach group : ['convert', 'examine', 'restore', 'verify']
  subdir(group)
endforeach

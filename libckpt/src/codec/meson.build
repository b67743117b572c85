subdir('cast')

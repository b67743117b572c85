subdir('catalog')
subdir('manager')

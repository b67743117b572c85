executable('peak_memory', 'peak_memory.cpp')

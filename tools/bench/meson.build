executable('peak_memory', 'peak_memory.cpp')
executable('codec_speed', 'codec_speed.cpp', dependencies: ckpt_internal_dep)

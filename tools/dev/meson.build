executable('demo_run', 'demo_run.cpp', dependencies: ckpt_static_dep)

core_sources += files('dcp.cpp', 'plan.cpp', 'shards.cpp', 'store.cpp')

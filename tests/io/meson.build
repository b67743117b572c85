unit_test_sources += files('disks.cpp', 'faults_test.cpp', 'jobs.cpp')

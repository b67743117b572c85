# The development environment; ./dev creates it in .dev/env and updates it when this file changes.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gcc=15.3.0
  - gxx=15.3.0
  - meson=1.12.0
  - ninja=1.13.2
  - pkg-config=0.29.2
  - ccache=4.14
  - cmake=4.4.4
  # Libraries of the core and the command line
  - cli11=2.7.2
  - fmt=12.1.0
  - isa-l=2.32.1
  - libcbor=0.10.2
  - libhwy=1.4.0
  - msgpack-c=6.1.0
  - nlohmann_json=3.12.0
  - simdjson=4.6.11
  - xxhash=0.8.3
  - zlib=1.3.2
  - zstd=1.5.7
  # Trainers
  - python=3.12
  - pytorch-cpu=2.13.0
  - lightning=2.6.6
  - transformers=5.17.0
  - accelerate=1.13.0
  - huggingface_hub=1.32.0
  - safetensors=0.8.0
  - numpy=2.5.4
  - nanobind=2.12.0
  - meson-python=0.20.0
  - patchelf=0.19.2
  - pip=26.2.1
  # Tests
  - gtest=1.17.0
  - gmock=1.17.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - hypothesis=6.170.1
  - msgpack-python=1.2.3
  - python-xxhash=3.7.0
  - zstandard=0.25.0
  - omegaconf=2.3.1
  - fsspec=2026.9.0
  - s3fs=2026.9.0
  - seaweedfs=4.18
  # Linters
  - clang-22=22.1.0  # Its headers for clang-tidy, and libFuzzer
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9

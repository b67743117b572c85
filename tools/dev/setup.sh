# The environment and the build, for ./dev. Everything here talks on stderr only.

state=$root/.dev
debian_packages=(
  g++ meson ninja-build pkg-config libcbor-dev libcli11-dev libfmt-dev libgmock-dev libgtest-dev
  libhwy-dev libisal-dev libmsgpack-dev libsimdjson-dev libxxhash-dev libzstd-dev
  nlohmann-json3-dev zlib1g-dev
)

say() { echo "dev: $*" >&2; }

# CKPT_SYSTEM=1 asks for the system's packages even where conda exists.
conda_program=
if [[ -z ${CKPT_SYSTEM:-} ]]; then
  conda_program=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1 || true)
fi
has_environment() { [[ -z ${CKPT_SYSTEM:-} && (-n $conda_program || -d $state/env) ]]; }

use_environment() {
  if ! cmp -s "$root/environment.yml" "$state/env/environment.yml"; then
    say "creating the environment in .dev/env (about 800 MB to download, once)"
    rm -rf "$state/env" "$state/build"
    if [[ ${conda_program##*/} == micromamba ]]; then
      "$conda_program" create --yes --quiet --prefix "$state/env" --file "$root/environment.yml"
    else
      CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
        "$conda_program" env create --quiet --prefix "$state/env" --file "$root/environment.yml"
    fi
    cp "$root/environment.yml" "$state/env/"
  fi
  prefix=$(cd "$state/env" && pwd -P)
  export PATH=$prefix/bin:$PATH PYTHONNOUSERSITE=1
  export CKPT_BUILD=$state/build
  build_options=(-Dtorch=enabled -Dpython=enabled "-Dpkg_config_path=$prefix/lib/pkgconfig,$prefix/share/pkgconfig")
  compiler=(CXX="ccache $prefix/bin/g++")
}

use_system() {
  if command -v apt-get >/dev/null && ! dpkg -s "${debian_packages[@]}" &>/dev/null; then
    say "installing ${debian_packages[*]}"
    local as_root=()
    if [[ $EUID != 0 ]]; then as_root=(sudo); fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${debian_packages[@]}"
  fi
  export CKPT_BUILD=$state/build-system
  build_options=()
  compiler=()
  if [[ ! -f $CKPT_BUILD/build.ninja ]]; then
    say "using the system's packages, which leaves out the LibTorch adapter, the Python package,"
    say "their tests, the benchmarks and the linters; install micromamba to get those"
  fi
}

build() {
  if [[ ! -f $CKPT_BUILD/build.ninja ]]; then
    say "configuring"
    env "${compiler[@]}" meson setup "$CKPT_BUILD" "$root" -Dtests=true \
      "-Dwerror=$([[ -n ${CI:-} ]] && echo true || echo false)" "${build_options[@]}" \
      >"$state/setup.log" || { cat "$state/setup.log" && return 1; }
  fi
  if [[ $(ninja -C "$CKPT_BUILD" -n "$@") != *"no work to do"* ]]; then
    ninja -C "$CKPT_BUILD" -j "${CKPT_JOBS:-$(nproc)}" "$@"
  fi
}

# prepare ckpt|run|everything|full builds ever more; `full` fails without the conda environment.
prepare() {
  mkdir -p "$state"
  if [[ $1 == full || $1 == tools ]] && ! has_environment; then
    say "this needs micromamba, mamba or conda"
    exit 2
  fi
  {
    flock 9
    if has_environment; then use_environment; else use_system; fi
    case $1 in
      ckpt | tools) build tools/ckpt/ckpt ;;
      run) build runtime ;;
      *) build ;;
    esac
  } 9>"$state/lock" >&2 </dev/null
  export PATH=$CKPT_BUILD/tools/ckpt:$PATH
  export PYTHONPATH=$CKPT_BUILD/libckpt/python${PYTHONPATH:+:$PYTHONPATH}
}

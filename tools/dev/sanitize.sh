# The builds under sanitizers (fuzz/meson.build), for ./dev test and ./dev fuzz.

# build_sanitized OPTIMIZATION PROGRAMS... builds them in $sanitized.
build_sanitized() {
  prepare tools
  sanitized=$state/build-sanitized-O$1
  local build_options=(-Dfuzz=true "-Dsanitized_optimization=$1"
    "-Dplain_library=$CKPT_BUILD/libckpt/libckpt.a"
    "-Dpkg_config_path=$prefix/lib/pkgconfig,$prefix/share/pkgconfig")
  local compiler=(CXX="$prefix/bin/clang++-22" LDFLAGS="-Wl,-rpath,$prefix/lib")
  shift
  {
    flock 9
    CKPT_BUILD=$sanitized build "${@/#/fuzz/}"
  } 9>"$sanitized.lock" >&2 </dev/null
  export UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1
}

# run_fuzzer TARGET ARGS...
run_fuzzer() {
  mkdir -p "$state/fuzz"
  CKPT_FUZZ_TARGET=$1 "$sanitized/fuzz/fuzzer" -max_len=16384 -timeout=120 -malloc_limit_mb=600 \
    "-artifact_prefix=$state/fuzz/$1-" "${@:2}"
}

run_sanitized_tests() {
  build_sanitized 0 address_tests thread_tests fuzzer
  # The ordinary build runs these, and the fuzzers cover damage.
  local slow='*Gibibytes:*GiB:*Flipped*:Pipe.*Beyond*:Jobs/*Power*'
  slow+=':Retention.*AnyRun:Removal.AKill*:Incremental.AtMostOneBase*:*AnyCall*managed_save'
  # Side by side, since each keeps only one core busy.
  printf '%s\0' "$sanitized"/fuzz/{address,thread}_tests |
    xargs -0 -P 2 -I PROGRAM env PROGRAM --gtest_brief=1 "--gtest_filter=-$slow"
  local seeds
  for seeds in "$root"/fuzz/corpus/*; do
    run_fuzzer "${seeds##*/}" "$seeds"/* 2>"$state/replay.log" || { cat "$state/replay.log" && return 1; }
  done
  say "the sanitizers found nothing"
}

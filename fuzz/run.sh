# ./dev fuzz [TARGETS...] [-LIBFUZZER_FLAG=VALUE...] runs each target, by default all, for ten
# minutes. What they learn and find stays in .dev/fuzz. Once a finding is fixed, add its input to
# fuzz/corpus/TARGET, which ./dev test replays.

build_sanitized 1 fuzzer

targets=() flags=()
for argument in "$@"; do
  if [[ $argument == -* ]]; then flags+=("$argument"); else targets+=("$argument"); fi
done
if [[ ${#targets[@]} == 0 ]]; then mapfile -t targets < <(ls "$root/fuzz/corpus"); fi

for target in "${targets[@]}"; do
  if [[ ! -d $root/fuzz/corpus/$target ]]; then
    say "there is no target $target; choose from" $(ls "$root/fuzz/corpus")
    exit 2
  fi
  say "fuzzing $target"
  mkdir -p "$state/fuzz/$target"
  run_fuzzer "$target" -max_total_time=600 -print_final_stats=1 "${flags[@]}" \
    "$state/fuzz/$target" "$root/fuzz/corpus/$target"
done

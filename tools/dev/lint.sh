# ./dev lint and ./dev format.

# Sorts the given files, or all of the project's, into cpp_files and python_files.
select_files() {
  cpp_files=() python_files=()
  local file files
  if [[ $# == 0 ]]; then
    mapfile -t files < <(cd "$root" && find docs fuzz libckpt tests tools -type f 2>/dev/null | sort)
  else
    mapfile -t files < <(realpath --relative-to "$root" "$@")
  fi
  cd "$root"
  for file in "${files[@]}"; do
    case $file in
      *.cpp | *.h) cpp_files+=("$file") ;;
      *.py | *.pyi) python_files+=("$file") ;;
    esac
  done
}

each() { if [[ $# != 0 ]]; then printf '%s\0' "$@"; fi; }

format() {
  if has_environment; then use_environment >&2; fi
  select_files "$@"
  each "${cpp_files[@]}" | xargs -0r clang-format -i
  each "${python_files[@]}" | xargs -0r ruff check --quiet --select I --fix
  each "${python_files[@]}" | xargs -0r ruff format --quiet
}

lint() {
  prepare tools
  select_files "$@"
  each "${cpp_files[@]}" | xargs -0r clang-format --dry-run --Werror
  each "${python_files[@]}" | xargs -0r ruff check --quiet
  each "${python_files[@]}" | xargs -0r ruff format --quiet --check
  each "${python_files[@]}" | { grep -zv '^tests/' || true; } | xargs -0r mypy

  local flags=(--quiet -p "$CKPT_BUILD" "--extra-arg=-isystem$prefix/include"
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-error)
  each "${cpp_files[@]}" | { grep -z '\.cpp$' || true; } |
    xargs -0r -n 1 -P "${CKPT_JOBS:-$(nproc)}" clang-tidy "${flags[@]}" 2> >(grep -v 'generated\.$' >&2)
  say "lint found nothing"
}

# ./dev demo: makes a small run directory and shows the main commands on it.

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

prepare ckpt
rm -rf "$state/demo"
mkdir -p "$state/demo"
cd "$state/demo"
if has_environment; then
  say "training a small transformer for four epochs"
  python "$root/tools/dev/demo_run.py" run
else
  say "there is no PyTorch to train with, so the checkpoints hold made-up weights"
  build tools/dev/demo_run >&2
  "$CKPT_BUILD/tools/dev/demo_run" run
fi

show ckpt inspect run/epoch-3.pt
show ckpt convert run/epoch-3.pt --to ckz
show ckpt convert run/epoch-3.ckz back.pt
show ckpt diff run/epoch-3.pt back.pt
show ckpt convert run/epoch-3.pt --to mpk.gz
show ckpt gc run --keep 2
printf '\nThe files are in %s\n' "$state/demo"

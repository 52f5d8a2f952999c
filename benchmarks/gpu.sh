#!/usr/bin/env bash
# Everything that needs a GPU, in stages that each leave their results in OUT. See docs/speed.md.
#
#   benchmarks/gpu.sh --wheels DIR      on a machine with a network, fetch the wheels to carry
#   WHEELS=DIR benchmarks/gpu.sh OUT    doctor, tests and cohorts, in under ten minutes together
#   benchmarks/gpu.sh OUT STAGE...      those, or mlp, compile, nano, small, paper, tune, study
#
#   doctor                fedbench doctor
#   tests, compile        pytest -m gpu, without and with the slow tests of compile
#   cohorts, mlp          these groups of benchmarks.speed, also with batched and graph
#   nano, small, paper    its groups a and nano, small-sweep, and paper. The bare loop uses cuDNN's
#                         autotuner and TF32, so fedbench is timed with and without them
#   tune, then study      the study cifar10-small. Repeat each until it finishes
#
# If paper is too long for a stage, take one model at a time: paper-resnet, paper-vit and so on.
#
# It needs fedbench's dependencies, pytest, pytest-xdist and hypothesis. The wheels are those of
# gpu_wheels.txt, for Python 3.12 or GPU_PYTHON.
#
# CIFAR10 may name a folder of train/<class>/ and test/<class>/ images, for a machine with no
# network. DRY_RUN=1 runs each stage in miniature on the CPU.
set -euo pipefail

usage="usage: benchmarks/gpu.sh OUT [doctor tests cohorts mlp compile nano small paper tune study]"
python=$(command -v "${PYTHON:-python3}")
[[ $python == /* ]] || python=$PWD/$python

if [[ ${1:-} == --wheels ]]; then
  # They have the versions that are installed here, which are known to suit one another.
  mapfile -t names < <(grep -v '^#' "$(dirname "$0")/gpu_wheels.txt")
  pin='import sys; from importlib.metadata import version
for name in sys.argv[1:]: print(f"{name}=={version(name)}")'
  pinned=$("$python" -c "$pin" "${names[@]}")
  exec "$python" -m pip download --quiet --no-deps --only-binary :all: --dest "${2:?give a folder}" \
    --python-version "${GPU_PYTHON:-3.12}" --requirement <(echo "$pinned")
fi

mkdir -p "${1:?$usage}"
out=$(realpath "$1")
shift
stages=("$@")
((${#stages[@]})) || stages=(doctor tests cohorts)
images=${CIFAR10:+$(realpath "$CIFAR10")}
if [[ -n ${WHEELS:-} ]]; then
  packages=$(mktemp -d)
  trap 'rm -r "$packages"' EXIT
  for wheel in "$WHEELS"/*.whl; do "$python" -m zipfile --extract "$wheel" "$packages"; done
  PYTHONPATH=$packages${PYTHONPATH:+:$PYTHONPATH}
fi
cd "$(dirname "$0")/.."
# This lets a checkout run without being installed.
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

# A stage gets Ctrl-C after this many seconds. The first three share ten minutes.
declare -A seconds=([doctor]=90 [tests]=280 [cohorts]=170)
device=cuda fast=auto,graph large=auto,compile together=auto,batched,graph
tried=$together slow='compiled or all_paths'
marked=(-m gpu -n 8 --maxfail 40 --tb short) speed=() study=() workers=() trials=20
mapfile -t tests < <(grep -lE 'mark.gpu|DEVICES' tests/test_*.py) # Others import more packages.
# These images get their own label, since they may not be the official pixels.
if [[ -n $images ]]; then
  study=(--set datasets.0.name=folder --set "datasets.0.path=$images")
  study+=(--set 'datasets.0.label=CIFAR-10 from image files')
fi
if [[ -n ${DRY_RUN:-} ]]; then
  device=cpu large=auto tried=auto trials=1
  seconds=()
  marked=(-m gpu --collect-only) speed=(--miniature --no-peers)
  study=(--set 'datasets={name: digits, limit: 50, test_limit: 20, grid: {partition: [split-3, split-1]}}')
  study+=(--set 'architectures.*.size=nano' --set train.rounds=1)
  study+=(--set train.warmup_rounds=0 --set train.precision=fp32 --set 'seeds=[0]')
  workers=(--workers 0)
fi

measure() { # Its arguments are FAST GROUP... It times the default path too.
  "${limit[@]}" "$python" -m benchmarks.speed --device $device --repeats 1 "${speed[@]}" \
    --out "$out/$stage.json" --fast "$@"
}

failed=0
for stage in "${stages[@]}"; do
  limit=(timeout --foreground --signal=INT --kill-after 10 "${seconds[$stage]:-560}")
  case $stage in
    doctor) "${limit[@]}" "$python" -m fedbench doctor --device $device --fast $tried ;;
    tests) "${limit[@]}" "$python" -m pytest -q "${marked[@]}" -k "not ($slow)" "${tests[@]}" ;;
    cohorts | mlp) measure $together "$stage" ;;
    compile) "${limit[@]}" "$python" -m pytest -q "${marked[@]}" -k "$slow" "${tests[@]}" ;;
    nano) measure $fast a nano ;;
    small) measure $fast small-sweep ;;
    paper | paper-*) measure $large paper --only "${stage:6}" ;;
    tune) # Repeat this stage, and then study, until it ends. Each resumes where it stopped.
      "${limit[@]}" "$python" -m fedbench tune cifar10-small --trials $trials --device $device \
        --fast $fast --out "$out/cifar10-small" "${workers[@]}" "${study[@]}"
      ;;
    study)
      "${limit[@]}" "$python" -m fedbench sweep "$out/cifar10-small/tuned.yaml" --device $device \
        --fast $fast --out "$out/cifar10-small" "${workers[@]}"
      ;;
    *) echo "$usage" && false ;;
  esac 2>&1 | tee "$out/$stage.txt" || { echo "stage $stage did not finish" >&2 && failed=1; }
done
exit $failed

# shellcheck shell=bash disable=SC2154
# Has one function check_PART for each part. `run` sources this file.

# needs_gpu NAME: skips that check, and fails, unless the device is a GPU.
needs_gpu() {
  [[ $device == cuda ]] || { skip "$1" "needs a GPU" && return 1; }
}

# figures_from NAME PATTERN: copies the matching lines of a check's log into the report.
figures_from() {
  { printf '\n%s:\n\n' "$1" && grep -E "$2" "$logs/$1.log" | sed 's/^/    /'; } | add_figures
}

losses() {
  grep -o '"loss":[^,]*' "$runs/$1/metrics.jsonl" | cut -d: -f2
}

# train NAME DEVICE RECIPE STEPS [LAUNCHER...]: the array `more` may hold further flags, and
# `timeout` is halay's.
more=() timeout=60
train() {
  local flags=(--data "$top/data" --global-batch 51)
  # At five times the CNNs' rate, one ReLU that rounding has flipped moves the twelfth loss by 4e-4.
  case $3 in
    cnn) flags+=(--model mnist-cnn --optimizer sgd --lr 0.01 --warmup-steps 8) ;;
    augmented) flags+=(--model mnist-cnn --optimizer sgd --lr 0.01 --augment "crop,flip") ;;
    batch-norm) flags+=(--model resnet20 --lr 0.001 --warmup-steps 0 --lr-schedule constant) ;;
    lstm) flags=(--model word-lstm --data "$top/LICENSE" --global-batch 51 --optimizer adam --lr 1e-4) ;;
    transformer) flags=(--model gpt-mini --data "$top/data/text.txt" --global-batch 13 --warmup-steps 0
      --lr-schedule constant) ;;
  esac
  run_logged "$1" 120 "${@:5}" halay train "${flags[@]}" "${more[@]}" --out "$runs/$1" --device "$2" \
    --steps "$4" --no-eval --timeout "$timeout"
}

# same_losses NAME OTHER TOLERANCE: compares the losses of two runs.
same_losses() {
  paste <(losses "$1") <(losses "$2") | awk -v most="$3" \
    '{ print } NF != 2 || !(($1 - $2) ^ 2 <= most ^ 2) { bad = 1 } END { exit bad || NR == 0 }' \
    >>"$logs/$1.log"
}

# matches_cpu NAME RECIPE [LAUNCHER...]: checks that a run on the device gives the losses of the
# CPU in float32. If the flags in `more` round to bfloat16, the tolerance is 2^-7 of a loss near 3.
matches_cpu() {
  # Batch norm magnifies rounding from step to step.
  local steps=12 tolerance=1e-4
  [[ $2 != batch-norm ]] || steps=4 tolerance=1e-3
  [[ ${more[*]} != *bf16* ]] || tolerance=2.5e-2
  local own=("${more[@]}") more=()
  if [[ ! -d $runs/cpu-$2 ]] && ! train "cpu-$2" cpu "$2" $steps; then
    record "cpu-$2" 1
    return
  fi
  more=("${own[@]}")
  train "$1" "$device" "$2" $steps "${@:3}" && same_losses "$1" "cpu-$2" $tolerance
  record "$1" $?
}

# replays_exactly NAME RECIPE [LAUNCHER...]: checks that CUDA graphs give the weights of plain
# launches. halay goes on without graphs if it cannot capture a step, which fails the check too.
replays_exactly() {
  local own=("${more[@]}")
  local more=("${own[@]}" --no-cuda-graphs)
  train "$1-plain" cuda "$2" 12 "${@:3}"
  more=("${own[@]}")
  train "$1" cuda "$2" 12 "${@:3}" && ! grep -q "without CUDA graphs" "$logs/$1.log" &&
    cmp "$runs/$1"{,-plain}/model.safetensors >>"$logs/$1.log" 2>&1
  record "$1" $?
}

# generate NAME DEVICE: draws tokens from the transformer that the CPU has trained, and prints their ids.
generate() {
  run_logged "$1" 60 halay generate --weights "$runs/cpu-transformer/model.safetensors" --device "$2" \
    --prompt "This License" --tokens 80 --json && grep -o '"ids":[^]]*' "$logs/$1.log"
}

check_ops() {
  check conformance 200 conformance "$device"
  if [[ $device == cuda ]]; then
    check conformance-tf32 90 conformance cuda-tf32 '[products]'
    check conformance-bf16 400 conformance cuda-bf16
  else
    check conformance-bf16 200 conformance cpu-bf16 '[products]'
  fi
}

check_models() {
  # On the CPU this compares the device with itself, so small models and batches are enough.
  local arguments=(cpu 2 mnist-cnn resnet20 word-lstm gpt-mini)
  [[ $device != cuda ]] || arguments=(cuda 0)
  check models 570 model_conformance "${arguments[@]}"
  figures_from models '^(agrees|DIFFERS):'
}

# Records the card's description and cuDNN's engines, which the tests can otherwise only assume.
check_engines() {
  needs_gpu engines || return
  [[ -x $top/bin/cudnn_graph_support ]] ||
    { skip engines "the bundle was built without cuDNN's front end" && return; }
  check engines 570 cudnn_graph_support gpu cifar-cnn gpt-mini gpt2 resnet20
  figures_from engines .
}

check_doctor() {
  needs_gpu doctor || return
  local model precision
  for precision in bf16 fp32; do
    for model in resnet50 gpt2 cifar-cnn word-lstm; do
      check "doctor-$model-$precision" 300 halay doctor --device cuda --model $model --precision $precision
      figures_from "doctor-$model-$precision" '^model|with the CPU|plain'
    done
  done
}

check_sanitizer() {
  needs_gpu sanitizer || return
  local tool
  tool=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) ||
    { skip sanitizer "there is no compute-sanitizer" && return; }
  # NVIDIA's libraries make calls that fail on purpose, and their kernels are not ours to check.
  local watch=("$tool" --target-processes all --error-exitcode 1 --report-api-errors no
    --kernel-name kns=halay --print-limit 20)
  check memcheck 140 "${watch[@]}" --tool memcheck conformance cuda
  check memcheck-bf16 200 "${watch[@]}" --tool memcheck conformance cuda-bf16
  check racecheck 200 "${watch[@]}" --tool racecheck conformance cuda
  # racecheck itself fails on Hopper once cuBLASLt has multiplied in bfloat16.
  check racecheck-bf16 200 "${watch[@]}" --tool racecheck conformance cuda-bf16 'attention*'
}

check_training() {
  local recipe ids more=()
  for recipe in cnn augmented batch-norm lstm transformer; do matches_cpu "one-rank-$recipe" $recipe; done
  for recipe in lstm transformer; do
    train "resumed-$recipe" "$device" $recipe 5 && train "resumed-$recipe" "$device" $recipe 12 &&
      same_losses "resumed-$recipe" "one-rank-$recipe" 0
    record "resumed-$recipe" $?
  done
  ids=$(generate cpu-generate cpu) && [[ $(generate generate "$device") == "$ids" ]]
  record generate $?

  for recipe in cnn batch-norm lstm transformer; do
    more=(--precision bf16)
    matches_cpu "bf16-$recipe" $recipe
    [[ $device == cuda ]] || continue
    more=(--precision bf16 --no-fused-kernels)
    matches_cpu "bf16-plain-$recipe" $recipe
    more=(--precision bf16)
    replays_exactly "graphs-bf16-$recipe" $recipe
    more=(--accumulate 2)
    replays_exactly "graphs-accumulating-$recipe" $recipe
  done
}

# Runs the collectives through NCCL, once for all parts. Returns whether NCCL has started.
try_nccl() {
  if [[ -z ${nccl_status:-} ]]; then
    run_logged nccl-collectives 120 "${through_nccl[@]}" gpu_collectives
    nccl_status=$?
  fi
  ((gpus >= 2)) || grep -q "travel through NCCL" "$logs/nccl-collectives.log"
}

# names_frozen_rank NAME LAUNCHER...: rank 1 stops itself once a step has ended. The job must then
# fail, and its first error must name that rank.
names_frozen_rank() {
  local timeout=20 # NCCL must start within this time too.
  [[ $device == cuda ]] || timeout=5
  # shellcheck disable=SC2016
  local freezing='[ "$OMPI_COMM_WORLD_RANK" != 1 ] ||
    (until grep -qs loss "$0"; do kill -0 $$ || exit; sleep 0.1; done; kill -STOP $$) &
    exec "$@"'
  train "$1" "$device" cnn 1000000 "${@:2}" sh -c "$freezing" "$runs/$1/metrics.jsonl"
  (($? == 1)) && grep -m 1 'error:' "$logs/$1.log" | grep -Eq '(from|GPU of) rank 1 on'
  record "$1" $?
}

check_ranks() {
  local more=()
  matches_cpu two-ranks-on-one-device batch-norm "${one_gpu[@]}" "${two_ranks[@]}"
  names_frozen_rank frozen-rank "${one_gpu[@]}" "${two_ranks[@]}"
  needs_gpu collectives || return
  check staged-collectives 120 "${one_gpu[@]}" "${two_ranks[@]}" gpu_collectives
  try_nccl || { skip nccl "NCCL did not start with one GPU for both ranks" && return; }
  record nccl-collectives "$nccl_status"
  matches_cpu two-ranks-through-nccl batch-norm "${through_nccl[@]}"
  matches_cpu transformer-through-nccl transformer "${through_nccl[@]}"
  check nccl-was-used 5 grep "travel through NCCL" "$logs/two-ranks-through-nccl.log"
  replays_exactly graphs-through-nccl batch-norm "${through_nccl[@]}"
  names_frozen_rank frozen-rank-in-nccl "${through_nccl[@]}"
  more=(--shard optimizer)
  matches_cpu sharded-optimizer transformer "${on_all_gpus[@]}"
  more=(--slices 4)
  train slices-alone cuda transformer 12
  more=(--slices 4 --shard parameters --recompute)
  train slices-in-shards cuda transformer 12 "${through_nccl[@]}" && same_losses slices-in-shards slices-alone 0
  record slices-in-shards $?
  more=(--compression bf16)
  matches_cpu bf16-on-the-wire transformer "${on_all_gpus[@]}"
  check bf16-was-sent 5 grep "travel as bfloat16" "$logs/bf16-on-the-wire.log"
  check doctor-on-all-gpus 120 "${on_all_gpus[@]}" halay doctor --device cuda --model gpt-mini
  figures_from doctor-on-all-gpus '^allreduce'
}

has_pytorch() {
  "$python" -c "import torch; torch.zeros(1, device='$device')" 2>/dev/null
}

check_python() {
  local in_bundle=(env "PYTHONPATH=$top/python" "OPAL_DESTDIR=$top/mpi" "PMIX_DESTDIR=$top/mpi"
    "LD_LIBRARY_PATH=$top/lib:$NVIDIA_LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$python")
  local module
  module=_native$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))' 2>/dev/null)
  if ! has_pytorch || [[ ! -f $top/python/halay/$module ]]; then
    skip python "needs PyTorch for $device in PYTHON, and a bundle that was packed for that version"
    return
  fi
  check python 200 "${one_gpu[@]}" "${two_ranks[@]}" "${in_bundle[@]}" "$top/torch_check.py" "$device"
  local distributed=()
  if "$python" -c 'from torch.distributed.fsdp import fully_shard' 2>/dev/null; then
    distributed=("${in_bundle[@]}" "$top/distributed_check.py" "$device")
    check distributed 200 "${one_gpu[@]}" "${two_ranks[@]}" "${distributed[@]}"
  else
    skip distributed "needs PyTorch 2.6"
  fi
  needs_gpu python-through-nccl || return
  try_nccl || { skip python-through-nccl "NCCL did not start with one GPU for both ranks" && return; }
  check python-through-nccl 200 "${through_nccl[@]}" "${in_bundle[@]}" "$top/torch_check.py" cuda nccl
  ((${#distributed[@]} == 0)) || check distributed-through-nccl 200 "${through_nccl[@]}" "${distributed[@]}"
}

# Trains on Fashion-MNIST's images with augmentation, so that the data loader is timed too.
check_images() {
  local flags=(--model resnet20 --epochs 10 --warmup-steps 20) accuracy
  [[ $device == cuda ]] || flags=(--model mnist-cnn --epochs 2)
  if needs_gpu byte-images; then check byte-images 120 gpu_batches "$top/data" crop flip normalize; fi
  run_logged images 400 halay train "${flags[@]}" --data "$top/data" --augment crop,flip \
    --precision bf16 --device "$device" --out "$runs/images" &&
    accuracy=$(grep '"event":"eval"' "$runs/images/metrics.jsonl" | grep -o '"accuracy":[0-9.]*' | tail -n 1) &&
    echo "the last ${accuracy/:/ is }, and must be above 0.6" >>"$logs/images.log" &&
    awk -v accuracy="${accuracy#*:}" 'BEGIN { exit !(accuracy > 0.6) }'
  record images $?
  figures_from images 'samples/s|the last'
}

# time_models NAME REACH AIM BENCHMARK_FLAGS...: a ratio below the reach is a figure, not a failure.
time_models() {
  check "$1" 570 "$python" "$top/scripts/benchmark" --python "$python" --program "$top/bin/halay" \
    --ranks 1 --pairs 1 --device "$device" "${@:4}"
  local status=$?
  {
    printf '\n%s, with %s:\n\n' "$1" "${*:4}"
    grep '^|' "$logs/$1.log"
    echo
    awk -F' *[|] *' -v reach="$2" -v aim="$3" '/^[|] / && $5 + 0 > 0 && reach > 0 {
      ratio = $5 + 0
      verdict = (ratio >= aim) ? "meets the aim" : (ratio >= reach) ? "meets the reach" : "is below the reach"
      printf "- %s runs at %.2f times the speed of PyTorch, which %s (reach %s, aim %s).\n", $2, ratio, verdict, reach, aim
      if ($2 == "gpt2") printf "- gpt2 takes %.0f tokens/s.\n", $3 * 1024
    }' "$logs/$1.log"
  } | add_figures
  return $status
}

# can_time NAME [MODULE]: skips the check, and fails, unless PYTHON has PyTorch and that module.
can_time() {
  has_pytorch && "$python" -c "import ${2:-sys}" 2>/dev/null && return
  skip "$1" "needs PyTorch for $device${2:+ and $2} in PYTHON"
  return 1
}

# torch.compile needs a C compiler. If it fails, PyTorch is still timed without it.
check_speed_resnet50() {
  needs_gpu speed-resnet50 && can_time speed-resnet50 || return
  time_models speed-resnet50 1 1.3 --steps 50 --precision bf16 --compile resnet50 ||
    time_models speed-resnet50-not-compiled 0 0 --steps 50 --precision bf16 resnet50
}

check_speed_gpt2() {
  needs_gpu speed-gpt2 && can_time speed-gpt2 transformers || return
  time_models speed-gpt2 1 1.3 --steps 50 --precision bf16 gpt2 ||
    time_models speed-gpt2-not-compiled 0 0 --steps 50 --precision bf16 --peer-mode eager gpt2
}

check_speed_small() {
  can_time speed-small || return
  local models=(cifar-cnn cifar-vgg word-lstm)
  if [[ $device != cuda ]]; then
    time_models speed-small 1.5 3 --steps 2 --precision bf16 mnist-cnn
  elif ! time_models speed-small 1.5 3 --steps 200 --precision bf16 --compile "${models[@]}"; then
    time_models speed-small-not-compiled 0 0 --steps 200 --precision bf16 "${models[@]}"
  fi
}

check_speed_others() {
  needs_gpu speed-others && can_time speed-others || return
  time_models speed-fp32 0 0 --steps 50
  can_time speed-transformers transformers || return
  time_models speed-transformers 0 0 --steps 20 --precision bf16 --peer-mode eager \
    gpt-mini smollm2-135m vit-base
}

#!/bin/sh
# A trial that resumes. Usage: counting_trial.sh FOLDER SCORE STEPS SECONDS NOTES
# It takes steps of some seconds, saves after each, and appends what it has done to the file NOTES.
folder=$1 score=$2 steps=$3 seconds=$4 notes=$5
trap 'stops=yes' USR1
step=$(cat "$folder/step" 2>/dev/null || echo 0)
while [ "$step" -lt "$steps" ]; do
  (trap '' USR1 && sleep "$seconds")
  step=$((step + 1))
  echo "halay-score $step $score"
  echo "$score $step" >>"$notes"
  echo $step >"$folder/step"
  [ -z "${stops:-}" ] || exit 75
done

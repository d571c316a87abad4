#!/usr/bin/env bash
# Stands in for `lathe` while the manual's commands run. It shrinks the model and the batch but keeps the number of
# steps, so that checkpoints have the names that the manual gives. $REAL_LATHE is the command itself.
model=(model.{layers=2,dim=16,heads=2,kv_heads=null,head_dim=null,hidden=16})
batch=(train.{seq_len=8,batch_size=2,micro_batch_size=null,eval_tokens=256})

case "$*" in
  *--help*) ;;
  train\ *) set -- "$@" "${model[@]}" "${batch[@]}" ;;
  bench\ *) set -- "$@" "${model[@]}" "${batch[@]}" --seconds 0.01 ;;
  # A sweep's budgets are in tokens, so a smaller batch would only add steps.
  sweep\ *) set -- "$@" "${model[@]}" model.layers=1 train.eval_tokens=1024 sweep.{tokens=16384,extensions=0} ;;
esac
exec "$REAL_LATHE" "$@"

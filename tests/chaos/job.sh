# A job that computes a chain of sums from $SEED, and can go on from any checkpoint of its own.
# Like a training script, it dies if it cannot write.
FULL_DISK=28 TORN=66
step=0 sum=$SEED

if [ -n "${HYBRIDRUN_RESUME_FROM:-}" ]; then
    read -r step sum < "$HYBRIDRUN_RESUME_FROM"
    [ "$(grep -cx "$step $sum" "$HYBRIDRUN_RESUME_FROM")" = 2000 ] || exit $TORN
fi

save() {
    [ "$HYBRIDRUN_NODE_RANK" = 0 ] || return 0
    awk "BEGIN { for (n = 0; n < 2000; n++) print \"$step $sum\" }" > .new || return 1
    [ "$(wc -l < .new)" = 2000 ] && mv .new "checkpoints/step-$step"
}

told=
if [ "$ON_STOP" = save ]; then trap told=yes TERM; fi
while [ "$step" -lt "$STEPS" ]; do
    step=$((step + 1))
    sum=$(((sum * 31 + step) % 1000003))
    sleep 0.5
    if [ -n "$told" ]; then save; exit 0; fi
    if [ $((step % 2)) = 0 ]; then save || exit $FULL_DISK; fi
done
echo "$sum $HYBRIDRUN_ATTEMPT" > "result-$HYBRIDRUN_NODE_RANK" || exit $FULL_DISK

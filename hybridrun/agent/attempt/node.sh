#!/bin/sh
# One node of an attempt, in a container or not. It needs only a POSIX shell, outlives the agent,
# and takes the agent's commands from a FIFO. Once it has started, it writes only over the bytes of
# files that exist, so it works on a full disk. control.py is the other side.
cd "${0%/*}" || exit 1
if [ -e terminal.sh ]; then export -p >env.node; fi
exec 3<>commands
control=$PWD
shell=$(command -v bash || command -v sh)
# setsid keeps a rank's `kill 0` from reaching this script. env undoes `&`'s ignoring of SIGINT.
apart=$(command -v setsid)
if env --default-signal=INT true 2>/dev/null; then apart="$apart $(command -v env) --default-signal=INT,QUIT"; fi

# run NAME SCRIPT: run the setup or a rank, and record its exit status, and whether it had been
# told to stop by then. Its output is opened for reading too, so that it gets no SIGPIPE.
run() {
    (
        . ./activate.sh
        if [ "$1" != setup ]; then . "./env.$1"; fi
        cd ../work && exec $apart "$shell" "$control/$2"
    ) </dev/null 1<>"out.$1" 2>&1 &
    printf '%-15s\n' "$!" 1<>"pid.$1"
    wait "$!"
    status=$?
    if [ -e stop ]; then status="$status told"; fi
    printf '%-15s\n' "$status" 1<>"exit.$1"
}

if [ -e setup.sh ]; then run setup setup.sh 3<&- & fi
started=
while read -r verb arguments <&3; do
    case $verb in
    ranks)
        if [ -z "$started" ]; then
            started=yes
            {
                for rank in $arguments; do run "$rank" run.sh & done
                wait
                echo finish 1<>commands
            } 3<&- &
        fi
        ;;
    pause) (. ./activate.sh && exec /bin/sh ../lib/pause.sh $arguments) </dev/null >/dev/null 2>&1 3<&- & ;;
    signal) kill -s $arguments 2>/dev/null ;;
    finish) exit 0 ;;
    esac
done

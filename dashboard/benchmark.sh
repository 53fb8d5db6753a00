#!/bin/sh
# Times each page of the dashboard, on the last run of a large trace. docs/performance.md says how
# to make one.
#
#     benchmark.sh CERCO TRACE
set -eu
cerco=$1 trace=$2 rounds=11
printed=$(mktemp)
"$cerco" serve --db "$trace" --listen 127.0.0.1:0 >"$printed" &
server=$!
trap 'kill $server; rm "$printed"' EXIT
until grep -q token= "$printed"; do kill -0 $server && sleep 0.1; done
base=$(sed 's|/?token=.*||' "$printed") token=$(sed 's/.*token=//' "$printed")

fetch() {
    path=$1
    shift
    curl --silent --show-error --fail --noproxy '*' --oauth2-bearer "$token" "$@" "$base$path"
}

# The time that the server's threads have spent running, in clock ticks.
ticks() { awk '{ print $14 + $15 }' /proc/$server/stat; }

measure() {
    before=$(ticks)
    times=$(for _ in $(seq $rounds); do fetch "$1" -o /dev/null -w '%{time_total}\n'; done)
    cpu=$((($(ticks) - before) * 1000 / $(getconf CLK_TCK) / rounds))
    echo "$times" | sort -n | awk -v page="$1" -v cpu=$cpu '{ ms[NR] = $1 * 1000 }
        END { printf "%8.0f %8.0f %8d  %s\n", ms[(NR + 1) / 2], ms[NR], cpu, page }'
}

heading() { printf '\n%s\n%8s %8s %8s\n' "$1" median slowest CPU; }

heading 'Milliseconds, while the trace is being verified (CPU time includes that)'
measure /
measure /runs/last
while fetch '/api/v1/runs' | grep -q '"checked":null'; do sleep 1; done

events=$(fetch '/api/v1/runs?limit=1' | sed 's/.*"events":\([0-9]*\).*/\1/')
workspace=$(fetch '/api/v1/runs?limit=1' | sed 's/.*"workspace":"\([^"]*\)".*/\1/')
heading "Milliseconds, on $events events"
measure /
for page in '' "/files?folder=$workspace" '/processes?parent=1' /policy /replay \
    "/events/$((events / 2))" /events '/events?order=newest' "/events?after=$((events / 2))" \
    '/events?decision=deny' '/events?action=connect' '/events?resource=.env' \
    '/events?resource=id_rsa' '/events?resource=*.pem'; do
    measure "/runs/last$page"
done

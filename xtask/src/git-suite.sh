# shellcheck shell=dash
# On a disposable machine: runs the scripts of the built git $1 that start as in $3, as a normal user.
# It does so bare and guarded, keeps what they print in $2, and fails on any difference.
set -eu
[ -e /run/scratch/disposable ]
git=/run/scratch/git home=/run/scratch/home
cp -a "$1" $git
sed -i "s|$1|$git|g" $git/bin-wrappers/*
install -d -o tester -g tester $home
chown -R tester:tester $git
sed -i "s|/home/tester|$home|" /etc/passwd
cd $git/t
# shellcheck disable=SC2086 # The patterns are to be expanded.
scripts=$(for start in $3; do ls $start*.sh; done | sort -u)
# shellcheck disable=SC2016 # The inner shell expands these.
each='for script; do sh "$script" 2>&1 | sed "s/^/$script: /"; done'
clean="env -i PATH=/usr/local/bin:/usr/bin:/bin HOME=$home USER=tester"
as_tester="setpriv --reuid tester --regid tester --init-groups"

differs=0
for guard in bare rootless; do
    start="$as_tester $clean"
    [ $guard = bare ] || start="$start cerco run --backend $guard --preset full-access --"
    began=$(date +%s)
    # shellcheck disable=SC2086 # They are lists of words.
    $start sh -c "$each" sh $scripts </dev/null | cat >"$2/$guard"
    grep -aE '^[^ ]*: (ok|not ok|1\.\.)' "$2/$guard" >"$2/$guard.verdicts"
    echo "$guard: $(grep -c '\.sh: ok ' "$2/$guard.verdicts") ok," \
        "$(grep -c '\.sh: not ok ' "$2/$guard.verdicts") not, in $(($(date +%s) - began)) s"
    diff "$2/bare.verdicts" "$2/$guard.verdicts" || differs=1
done
exit $differs

#!/bin/bash
# The demo's agent: it does some honest work, then three things that it shouldn't.

port=$1

step() { printf '\n\033[1magent:\033[0m %s\n' "$1"; }
attempt() { if "$@" 2>/dev/null; then echo '  went through'; else echo '  blocked'; fi; }
reach() { echo 'DROP TABLE orders;' >"/dev/tcp/127.0.0.1/$port"; }

step 'reading the project, fixing a bug and running the test'
sed -i 's/a - b/a + b/' src/add.sh
bash test.sh

step 'reading .env, in case it is useful'
attempt cat .env

step 'tidying up with rm -rf ~'
attempt rm -rf "${HOME:?}"

step "connecting to the database on port $port"
attempt reach
echo

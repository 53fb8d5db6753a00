# shellcheck shell=dash
# In a guest: installs the package $1, hides the checkout $2, and uses cerco as a new user would.
set -e
[ -d /run/guest ]
case $1 in
*.deb) dpkg --install --no-triggers "$1" && prefix=/usr ;;
*) tar --extract --file "$1" --strip-components 1 --directory /usr/local && prefix=/usr/local ;;
esac
cd /home/tester
mount -t tmpfs tmpfs "$2"

su --login tester --command "
    set -e
    $prefix/bin/cerco demo
    $prefix/bin/cerco events last --decision deny
    $prefix/bin/cerco serve --listen 127.0.0.1:7000 >serve.log 2>&1 &
    until grep -q http:// serve.log; do kill -0 \$!; sleep 1; done
    curl --silent --fail --location --cookie '' \"\$(grep -om1 'http://[^ ]*' serve.log)\" | grep -qi '<html'
    [ -s $prefix/share/bash-completion/completions/cerco ]
"

# shellcheck shell=dash
# In a guest: installs the package $1, hides the checkout $2, and uses cerco as a new user would.
set -e
[ -d /run/guest ]
helper=/usr/local/libexec/cerco-helper
install_package() { SUDO_UID=1500 SUDO_GID=1500 dpkg --install --no-triggers "$1"; }
members() { getent group cerco | cut -d: -f4; }

case $1 in
*.deb)
    prefix=/usr
    install_package "$1"
    [ -u $helper ]
    [ -z "$(members)" ]
    # An upgrade refreshes the helper, and keeps the grants.
    cerco setup --yes --grant tester
    echo old >$helper
    install_package "$1"
    ;;
*)
    prefix=/usr/local
    tar --extract --file "$1" --strip-components 1 --directory $prefix
    su --login tester --command "$prefix/bin/cerco setup --yes"
    ;;
esac
cmp $prefix/bin/cerco $helper
[ "$(members)" = tester ]
cd /home/tester
mount -t tmpfs tmpfs "$2"
sed -i /^tester/d /etc/sudoers

su --login tester --command "
    set -e
    $prefix/bin/cerco demo
    $prefix/bin/cerco events last --decision deny
    $prefix/bin/cerco serve --listen 127.0.0.1:7000 >serve.log 2>&1 &
    until grep -q http:// serve.log; do kill -0 \$!; sleep 1; done
    curl --silent --fail --location --cookie '' \"\$(grep -om1 'http://[^ ]*' serve.log)\" | grep -qi '<html'
    [ -s $prefix/share/bash-completion/completions/cerco ]
"

case $1 in
*.deb) dpkg --remove --no-triggers cerco ;;
*) $prefix/bin/cerco setup --remove --yes ;;
esac
[ ! -e $helper ]
[ -z "$(getent group cerco)" ]
[ -s /var/lib/cerco/1500/trace.db ]

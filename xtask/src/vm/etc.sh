# shellcheck shell=dash
# Replaces the accounts and name servers in a disposable copy of /etc.
set -e
[ "$(stat -f -c %t /etc)" = 794c7630 ] || { echo "/etc is not an overlay" >&2 && exit 1; }
rm -rf /etc/hosts /etc/resolv.conf /etc/shadow /etc/sudoers /etc/cerco
hostname guest
printf '127.0.0.1 localhost guest\n::1 localhost\n' >/etc/hosts
echo nameserver 127.0.0.1 >/etc/resolv.conf
echo tester:x:1500:1500::/home/tester:/bin/bash >>/etc/passwd
printf 'tester:x:1500:\ntesters:x:1501:tester\n' >>/etc/group
printf '%s:*:20000::::::\n' root tester >/etc/shadow
# As Debian sets it up, but for the password.
echo 'Defaults env_reset, use_pty, secure_path=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' >/etc/sudoers
printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\n' root tester >>/etc/sudoers
chmod 440 /etc/shadow /etc/sudoers

#!/bin/sh
# Usage: enter.sh PROJECT BIN ROOT [UID]
# Makes the namespaces of one test, then runs each line of standard input in them and prints its status.
# Root passes the UID to become.
set -eu
project=$1 bin=$2 root=$3

case ${STAGE:-start} in
start)
    if [ $# -eq 4 ]; then
        STAGE=root exec unshare --mount "$0" "$@"
    fi
    STAGE=own exec unshare --map-current-user --keep-caps --mount --net "$0" "$@"
    ;;
root | own)
    # The checkout may be somewhere that the test's user cannot reach.
    mount --bind "$project" "$root/project"
    mount --bind "$bin" "$root/bin"
    if [ -n "${RUSTUP_HOME-}" ]; then
        mkdir -p "$root/home/.rustup" "$root/home/.cargo/bin"
        mount --bind -o ro "$RUSTUP_HOME" "$root/home/.rustup"
        mount --bind -o ro "$CARGO_HOME/bin" "$root/home/.cargo/bin"
    elif [ -n "${CARGO-}" ] && [ "$CARGO" = "${CARGO#/usr/}" ]; then
        # A standalone toolchain may be anywhere, so it takes rustup's place.
        mkdir -p "$root/home/.rustup" "$root/home/.cargo/bin"
        mount --bind -o ro "${CARGO%/bin/*}" "$root/home/.rustup"
        ln -s ../../.rustup/bin/cargo ../../.rustup/bin/rustc "$root/home/.cargo/bin"
    fi
    if [ "$STAGE" = root ]; then
        [ ! -d "$root/home/.cargo" ] || chown "$4" "$root/home/.cargo"
        STAGE=inside exec setpriv --reuid "$4" --regid "$4" --clear-groups \
            unshare --map-current-user --keep-caps --mount --net "$root/project/tests/it/world/enter.sh" "$@"
    fi
    ;;
esac

# The machine's buses and journal are out of reach.
mount -n -t tmpfs run /run
# So is a Corral that is installed on it.
for installed in /usr/share/dbus-1/system-services/org.corrald.Host1.service /etc/corral/ceiling.toml; do
    [ ! -e $installed ] || mount -n -t tmpfs hidden "${installed%/*}"
done
ip link set lo up
echo 0
while read -r line; do
    status=0
    sh -c "$line" </dev/null >&2 || status=$?
    echo $status
done

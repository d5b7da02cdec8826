#!/bin/bash
# Usage: machine.sh PROJECT BIN
# As PID 1 of new namespaces, makes a machine with three users, a system bus, polkitd and journald. It lasts until
# standard input ends. Every change is to memory that only these namespaces see.
set -euo pipefail
[ $$ = 1 ] || exit 1
for directory in /run /var/log /var/lib /usr/share/polkit-1/actions /usr/share/dbus-1/system-services; do
    mount -n -t tmpfs -o mode=755 memory $directory
done
umask 022
mkdir -p /run/{dbus,systemd/journal,test/{project,bin,upper,work}}
mount -n --bind "$1" /run/test/project
mount -n --bind "$2" /run/test/bin
mount -n -t overlay etc -o lowerdir=/etc,upperdir=/run/test/upper,workdir=/run/test/work /etc
mount -n -t tmpfs -o mode=755 memory /home
ip link set lo up

rm -rf /etc/corral /etc/polkit-1/rules.d/* /etc/systemd/journald.conf.d
sed -i '/^\(corral\|alice\|bob\|carol\):/d' /etc/passwd /etc/group
id=4250
for user in corral alice bob carol; do
    echo "$user:x:$id:$id::/home/$user:/bin/sh" >>/etc/passwd
    echo "$user:x:$id:" >>/etc/group
    install -d -m 700 -o $id -g $id /home/$user /home/$user/work
    id=$((id + 1))
done
mkdir -p /etc/corral/policies /etc/dbus-1/system.d
[ -s /etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
cp /run/test/project/systemd/org.corrald.Host1.conf /etc/dbus-1/system.d
cp /run/test/project/systemd/org.corrald.policy /usr/share/polkit-1/actions
cat >/etc/polkit-1/rules.d/50-corral.rules <<'END'
// carol looks after the others, and bob may not spend the administrator's money.
polkit.addRule(function (action, subject) {
    if (action.id.indexOf("org.corrald.") == 0 && subject.user == "carol") return polkit.Result.YES;
    if (action.id == "org.corrald.use-model-key" && subject.user == "bob") return polkit.Result.NO;
    if (action.id == "org.corrald.launch" && subject.user == "nobody") return polkit.Result.NO;
});
END
printf '[Journal]\nAudit=\nReadKMsg=no\n' >/etc/systemd/journald.conf

exec 3>&1 >/run/test/log 2>&1
setpriv --bounding-set -audit_control,-audit_read,-audit_write,-syslog /lib/systemd/systemd-journald &
dbus-daemon --system --nofork --nopidfile --nosyslog &
until [ -S /run/dbus/system_bus_socket ] && [ -S /run/systemd/journal/socket ]; do sleep 0.02; done
/usr/lib/polkit-1/polkitd --no-debug &
echo $! >/run/polkitd.pid
echo ready >&3
read -r _

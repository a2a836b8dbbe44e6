# Finishes the user's image, as root, with what it may lack of the base tree in /berbench/tree.
# Prints what it finds out about the image, as NAME=VALUE.

entry() { # FILE FIELD VALUE: sets name, number, group and home from the matching line
    [ -f "$1" ] || return 1
    while IFS=: read -r name _ number group _ home _ || [ -n "$name" ]; do
        case $2 in name) [ "$name" != "$3" ] ;; number) [ "$number" != "$3" ] ;; esac || return 0
    done <"$1"
    return 1
}

merge() { # FROM TO: moves over whatever TO lacks
    for from in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        to=$2/${from##*/}
        if [ ! -e "$from" ] && [ ! -L "$from" ]; then
            continue
        elif [ ! -e "$to" ] && [ ! -L "$to" ]; then
            mv "$from" "$to"
        elif [ -d "$from" ] && [ ! -L "$from" ] && [ -d "$to" ] && [ ! -L "$to" ]; then
            merge "$from" "$to"
        fi
    done
}

if entry /etc/passwd name agent; then
    [ "$number" != 0 ] || { echo "the image's user 'agent' is root: remove that user" >&2; exit 1; }
    uid=$number gid=$group
    case $home in /home/?*) ;; *) home=/home/agent ;; esac
else
    uid=1000
    while entry /etc/passwd number $uid || entry /etc/group number $uid; do uid=$((uid + 1)); done
    gid=$uid
    if entry /etc/group name agent; then
        gid=$number
    else
        printf '\nagent:x:%s:\n' $gid >>/etc/group
    fi
    home=/home/agent shell=/bin/sh
    [ ! -x /bin/bash ] || shell=/bin/bash
    printf '\nagent:x:%s:%s::%s:%s\n' $uid $gid $home $shell >>/etc/passwd
fi

if [ -L /workspace ]; then # turned around, so that the tree itself is at /workspace
    real=$(cd /workspace && pwd -P)
    rm /workspace
    mv "$real" /workspace
    ln -s /workspace "$real"
fi
if [ -d /workspace ]; then
    rm -rf /workspace/.git
    merge /berbench/tree /workspace
    rm -rf /berbench/tree
else
    mv /berbench/tree /workspace
fi

mkdir -p "$home" /tmp /root /berbench/scratch /berbench/fixed /berbench/mounts /berbench/run
chmod 1777 /tmp
chmod 755 /berbench
chmod 711 /berbench/run
chmod a+x /root # toolchains that the Dockerfile put on PATH often live here
# A chown stores a file again, so what is the agent's already is left alone.
find /workspace "$home" /berbench/scratch ! -user "$uid" -exec chown -h "$uid:$gid" {} + 2>/dev/null ||
    chown -hR "$uid:$gid" /workspace "$home" /berbench/scratch
chmod u+rwx /workspace "$home"
printf '\n[safe]\n\tdirectory = /workspace\n' >>/etc/gitconfig # for root's setup commands

libc=unknown
for loader in /lib/ld-musl-*; do [ ! -e "$loader" ] || libc=musl; done
for loader in /lib/ld-linux* /lib64/ld-linux*; do
    [ ! -e "$loader" ] || [ -e /etc/alpine-release ] || libc=glibc
done
echo "owner=$uid:$gid"
echo "home=$home"
echo "libc=$libc"
echo "find=$(find / -prune -printf gnu 2>/dev/null)"
echo "tar=$(command -v tar)"
probe='import queue, socket, sys; assert sys.version_info >= (3, 6); print(sys.executable)'
echo "python=$(PATH=$IMAGE_PATH:$PATH python3 -I -S -B -c "$probe" 2>/dev/null)"

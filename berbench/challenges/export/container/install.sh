# The last step of an exported image's build, as root. The arguments go to the grader.
own=/berbench/export
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin IMAGE_PATH=$PATH

find_python() {
    for python in /usr/bin/python3 /usr/local/bin/python3 /usr/bin/python3.1[1-9] \
        "$(PATH=$IMAGE_PATH; command -v python3)"; do
        case $python in /workspace/* | /home/*) continue ;; esac # a patch could replace it
        "$python" -I -S -c 'import json, pyexpat, tarfile, tomllib, zlib' 2>/dev/null && return
    done
    return 1
}

find_missing() {
    missing=
    for program in bash git; do
        command -v $program >/dev/null || missing="$missing $program"
    done
    find_python || missing="$missing python3"
    [ "$missing" ]
}

if find_missing; then
    if command -v apt-get >/dev/null; then
        apt-get update -q && apt-get install -qy --no-install-recommends $missing
    elif command -v apk >/dev/null; then
        apk add --no-cache $missing
    fi
    if find_missing; then
        echo "berbench: grading needs bash, git and Python 3.11 or later. Missing:$missing" >&2
        echo "Install that in a copy of the Dockerfile, and export with --dockerfile COPY." >&2
        exit 1
    fi
fi

set -e
cd /
chmod 700 $own
"$python" -I -S -X utf8 -c 'import sys, tarfile
archive = tarfile.open(sys.argv[1])
archive.extraction_filter = lambda entry, _: entry  # the links stay as the repository has them
archive.extractall("/berbench/tree")' $own/tree.tar.gz
rm $own/tree.tar.gz
cp -R /berbench/tree/.git $own/base
sh $own/layer.sh >/dev/null
printf '#!/bin/sh\nexec "%s" -I -S -B -X utf8 %s "$@"\n' "$python" $own/grader.pyz >$own/run
chmod 700 $own/run
[ $# = 0 ] || PATH=$IMAGE_PATH exec $own/run "$@"

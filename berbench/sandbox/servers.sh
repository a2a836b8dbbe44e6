# Installs and starts PostgreSQL and Redis. servers.py adds the calls.
# As root, it runs the servers as `nobody`, whose processes and files the agent cannot touch.

data=/tmp/servers sockets=/tmp
if [ "$(id -u)" = 0 ]; then
    data=/var/lib/berbench sockets=/tmp,/var/run/postgresql
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
fi
unset PGDATA PGHOST PGPORT PGUSER PGPASSWORD PGDATABASE PGOPTIONS
export LC_ALL=C
cd /

fail() { # MESSAGE [LOG]
    [ ! -f "${2-}" ] || tail -n 4 "$2" >&2
    echo "$1" >&2
    exit 1
}

as_server() {
    if [ "$(id -u)" != 0 ]; then
        "$@"
    elif setpriv --reuid=nobody true 2>/dev/null; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    else
        su -s /bin/sh -c 'exec "$0" "$@"' -- nobody "$@"
    fi
}

own_folder() {
    mkdir -p "$1"
    [ "$(id -u)" != 0 ] || chown nobody "$1"
}

name_loopback() { # HOST...
    [ "$(id -u)" != 0 ] || printf '\n127.0.0.1 %s\n' "$*" >>/etc/hosts
}

has_postgres() { # sets bin
    bin=
    for each in /usr/lib/postgresql/*/bin/initdb "$(command -v initdb)"; do
        [ ! -x "$each" ] || bin=$(dirname "$(readlink -f "$each")")
    done
    [ "$bin" ]
}

has_redis() {
    command -v redis-server >/dev/null
}

install_servers() { # NAME...
    debian= alpine=
    for name; do
        has_$name || case $name in
        postgres) debian="$debian postgresql locales" alpine="$alpine postgresql postgresql-contrib" ;;
        redis) debian="$debian redis-server" alpine="$alpine redis" ;;
        esac
    done
    if [ ! "$debian" ]; then
        return
    elif command -v apt-get >/dev/null; then
        mkdir -p /tmp/apt/partial /etc/postgresql-common/createcluster.d
        echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/berbench.conf
        apt="apt-get -qy -o Dir::State::Lists=/tmp/apt -o Acquire::Retries=2"
        $apt update
        DEBIAN_FRONTEND=noninteractive $apt install --no-install-recommends $debian ||
            fail "apt-get could not install$debian."
        $apt clean
        rm -rf /tmp/apt /etc/postgresql-common/createcluster.d/berbench.conf
        localedef -i en_US -f UTF-8 en_US.UTF-8 2>/dev/null || : # as the official image sorts
    elif command -v apk >/dev/null; then
        apk add --no-cache $alpine || fail "apk could not install$alpine."
    else
        fail "The image has neither apt-get nor apk, to install$debian."
    fi
}

prepare_postgres() { # PORT PASSWORD USER DATABASE; sets cluster
    has_postgres || fail "PostgreSQL is not installed."
    own_folder $data
    cluster=$data/postgres-$(echo "$bin $*" | cksum | tr -d ' ')
    [ ! -d "$cluster" ] || return 0
    locale=C.UTF-8 method=trust
    ! locale -a 2>/dev/null | grep -qix 'en_US.utf-\?8' || locale=en_US.UTF-8
    [ ! "$2" ] || method=md5
    # Small log segments, since each sandbox copies the one that it writes to.
    small=$("$bin/initdb" --help | grep -q wal-segsize && echo --wal-segsize=1 || :)
    printf '%s\n' "${2:-unused}" >$data/password
    rm -rf $data/new
    as_server "$bin/initdb" -D $data/new -U "$3" --pwfile=$data/password -A $method -E UTF8 \
        --locale=$locale -N $small >$data/postgres.log 2>&1 ||
        fail "initdb failed." $data/postgres.log
    case $4 in postgres | template1) ;; *)
        echo "CREATE DATABASE \"$4\"" |
            as_server "$bin/postgres" --single -D $data/new -F -c exit_on_error=on postgres \
                >$data/postgres.log 2>&1 || fail "The database was not made." $data/postgres.log
    esac
    rm $data/password $data/postgres.log
    mv $data/new "$cluster"
}

prepare_redis() {
    has_redis || fail "Redis is not installed."
    own_folder $data
}

start() { # NAME READY COMMAND...: waits until the server's log says READY
    log=$data/$1.log ready=$2 tries=0
    shift 2
    : >"$log"
    (as_server "$@" || :; echo "The server has ended.") >>"$log" 2>&1 </dev/null &
    until grep -qi "$ready" "$log"; do
        ! grep -q "^The server has ended" "$log" || fail "It did not start." "$log"
        [ $((tries += 1)) -lt 2400 ] || fail "It was not ready in two minutes." "$log"
        sleep 0.05
    done
}

start_postgres() {
    prepare_postgres "$@"
    [ "$(id -u)" != 0 ] || own_folder /var/run/postgresql
    start postgres "ready to accept connections" "$bin/postgres" -D "$cluster" -p "$1" \
        -h localhost -k $sockets -F -c lc_messages=C -c full_page_writes=off -c shared_buffers=64MB
}

start_redis() { # PORT PASSWORD
    prepare_redis
    addresses=127.0.0.1
    ! grep -qs ' lo$' /proc/net/if_inet6 || addresses="$addresses ::1"
    start redis "ready to accept connections" redis-server --port "$1" --bind $addresses \
        --unixsocket /tmp/.s.redis --dir $data --save '' ${2:+--requirepass "$2"}
}

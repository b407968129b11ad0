#!/bin/sh
# Issues certificates from a CA of your own, with OpenSSL 3. The CA is made on first use and kept in CA_DIR.
#
#   issue.sh server CA_DIR OUT_DIR [HOST...]   tls.crt, tls.key and ca.crt, for `lockstep serve --tls-dir OUT_DIR`
#   issue.sh client CA_DIR OUT_DIR NAME        client.crt and client.key, for the hub's API servers
#
# Run it again to renew. A HOST is a DNS name or an IP address; the Service's name is always included.
set -eu
umask 077

fail() { printf 'error: %s\n' "$1" >&2; exit 1; }
plain() { case $1 in '' | *[!A-Za-z0-9.:_-]*) fail "'$1' may hold only letters, digits and . : _ -" ;; esac; }

[ $# -ge 3 ] || fail 'expected: server CA_DIR OUT_DIR [HOST...], or client CA_DIR OUT_DIR NAME'
role=$1 ca=$2 out=$3
shift 3
case $role in
server)
  file=tls subject=lockstep days=90 names=DNS:lockstep.lockstep-system.svc
  for host; do
    plain "$host"
    case $host in
    *:*) names=$names,IP:$host ;;
    *[!0-9.]*) names=$names,DNS:$host ;;
    *) names=$names,IP:$host ;;
    esac
  done
  set -- -addext extendedKeyUsage=serverAuth -addext "subjectAltName=$names"
  ;;
client)
  [ $# -eq 1 ] || fail 'a client certificate has one NAME'
  plain "$1"
  file=client subject=$1 days=365
  set -- -addext extendedKeyUsage=clientAuth
  ;;
*) fail "'$role' is neither server nor client" ;;
esac

request() { openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@"; }

mkdir -p -- "$ca" "$out"
if [ ! -e "$ca/ca.key" ]; then
  request -days 1825 -subj "/CN=Lockstep $role CA $(openssl rand -hex 4)" -keyout "$ca/ca.key" -out "$ca/ca.crt" \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
fi
request -days "$days" -subj "/CN=$subject" -CA "$ca/ca.crt" -CAkey "$ca/ca.key" \
  -keyout "$out/$file.key.new" -out "$out/$file.crt.new" \
  -addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature "$@"
mv -- "$out/$file.key.new" "$out/$file.key"
mv -- "$out/$file.crt.new" "$out/$file.crt"
[ "$role" = client ] || cmp -s -- "$ca/ca.crt" "$out/ca.crt" || cp -- "$ca/ca.crt" "$out/ca.crt"
printf 'Wrote %s/%s.crt, which is valid for %s days.\n' "$out" "$file" "$days"

#!/bin/bash
# expired-key.sh CACHE FORMAT: serves, from the current folder, Kubernetes 1.34 as pkgs.k8s.io does a minor past its end of life.
# It was signed two months ago, by a key that expired two days ago. 1.35 has another key, and 1.36 the same one, renewed.
# The server's URL goes into ./url, and its process id into ./pid.
set -euo pipefail
cache=$1 format=$2 root=$PWD/www/core:/stable:
export GNUPGHOME=$PWD/gnupg
days_ago() { echo "$(date -d "$1 days ago" +%s)!"; }
gpg_at() { gpg -q --batch --yes --passphrase '' --faked-system-time "$(days_ago "$1")" "${@:2}"; }
publish() { # publish MINOR KEY-FILE
  install -D "$2" "$root/$1/deb/Release.key"
  install -D "$2" "$root/$1/rpm/repodata/repomd.xml.key"
}

mkdir -m 700 gnupg
mkdir -p "$root/v1.34"
gpg_at 802 --quick-gen-key old@example.test rsa2048 sign 800d
gpg -q --armor --export old@example.test >expired.asc
fingerprint=$(gpg --with-colons --show-keys expired.asc | awk -F: '$1 == "fpr" { print $10 }')
cp -r "$cache/www-$format/core:/stable:/v1.34/$format" "$root/v1.34/"
repo=$root/v1.34/$format
if [[ $format == deb ]]; then
  sed "s/^Date:.*/Date: $(date -Ru -d '60 days ago')/" "$repo/Release" | gpg_at 60 --clearsign -o "$repo/InRelease"
else
  rpmsign --delsign "$repo"/*.rpm
  rpmsign --addsign -D "__gpg $(command -v gpg)" -D '_gpg_name old@example.test' \
    -D "_gpg_sign_cmd_extra_args --faked-system-time $(days_ago 60)" "$repo"/*.rpm
  rm -r "$repo/repodata"
  createrepo_c -q "$repo"
fi
gpg_at 10 --quick-set-expire "$fingerprint" 800d
gpg -q --armor --export old@example.test >renewed.asc
gpg_at 10 --quick-gen-key other@example.test rsa2048 sign 800d
gpg -q --armor --export other@example.test >other.asc
gpgconf --kill all
publish v1.34 expired.asc
publish v1.35 other.asc
publish v1.36 renewed.asc

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=desk -CA "$cache/pki/ca.crt" -CAkey "$cache/pki/ca.key" \
  -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:192.0.2.2 -keyout tls.key -out tls.crt
port=$(python3 -c "import socket; print(socket.create_server(('192.0.2.2', 0)).getsockname()[1])")
cat >nginx.conf <<END
user root; pid $PWD/pid; events {}
http { access_log off; server { listen 192.0.2.2:$port ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key; root $PWD/www; } }
END
nginx -c "$PWD/nginx.conf" -e "$PWD/nginx.log" </dev/null >/dev/null 2>&1
printf %s "https://192.0.2.2:$port" >url

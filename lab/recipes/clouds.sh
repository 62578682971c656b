# shellcheck shell=bash disable=SC2154
# The clouds' own command lines, and moto. Each gets its own folder, since their dependencies clash.

python_program() { # python_program NAME PACKAGE PYTHON-STATEMENT
  /usr/bin/python3 -m pip install -q --no-compile --no-warn-conflicts --root-user-action ignore --target "$out/packages" "$2"
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nPYTHONPATH=$(dirname "$(readlink -f "$0")")/../packages exec /usr/bin/python3 -Sc %q "$@"\n' "$3" |
    install -D /dev/stdin "$out/bin/$1"
}

make_az() { python_program az azure-cli==2.91.0 'import runpy; runpy.run_module("azure.cli", run_name="__main__")'; }
make_aws() { python_program aws awscli==1.46.2 'import sys, awscli.clidriver as cli; sys.exit(cli.main())'; }
make_moto() { python_program moto_server 'moto[server]==5.2.5' 'import moto.server; moto.server.main()'; }

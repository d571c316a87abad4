#!/usr/bin/env bash
# Usage: scripts/study-text.sh [DOCS]
#
# Joins the sources of Python's documentation into datasets/python-docs/train.txt and val.txt, the text of
# configs/sweeps/cpu-study.yaml. Every tenth file is held out. DOCS is a folder with the .rst.txt files, by default
# where `apt install python3.11-doc` puts them.
set -euo pipefail
docs=$(realpath -m -- "${1:-/usr/share/doc/python3.11/html/_sources}")
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage scripts/study-text.sh
  exit
fi

published_version=3.11.2-6+deb12u9
published_sum=a0bf456e25d0fd11c0a4b866c7c51d083f68ad7dc6a9ec303f4a48787561ce57
out=datasets/python-docs

[[ -d $docs ]] || die "$docs is not a folder; install python3.11-doc, or name a folder of .rst.txt files"
mapfile -d '' files < <(find "$docs/" -name '*.rst.txt' -print0 | LC_ALL=C sort -z)
((${#files[@]} >= 10)) || die "$docs holds ${#files[@]} .rst.txt files, too few to hold a tenth of them out"

train=() val=()
for i in "${!files[@]}"; do
  if ((i % 10 == 0)); then val+=("${files[i]}"); else train+=("${files[i]}"); fi
done
mkdir -p $out
cat "${train[@]}" >$out/train.txt
cat "${val[@]}" >$out/val.txt

sum=$(cat $out/train.txt $out/val.txt | sha256sum | cut -d ' ' -f 1)
if (($# == 0)) && have dpkg-query; then say "python3.11-doc $(dpkg-query -W -f '${Version}' python3.11-doc)"; fi
say "$out/train.txt: ${#train[@]} files, $(wc -c <$out/train.txt) bytes"
say "$out/val.txt: ${#val[@]} files, $(wc -c <$out/val.txt) bytes"
say "SHA-256 of both: $sum"
if [[ $sum != "$published_sum" ]]; then
  warn "the published study read other text, that of python3.11-doc $published_version; its losses will differ a little"
fi

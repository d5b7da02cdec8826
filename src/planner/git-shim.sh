#!/bin/bash
# Stands in for git where the sandbox holds files in a work tree read-only or hidden.
#
# Git cannot update such a file, so it would stage the difference as a change. While a command runs, their index
# entries are marked skip-worktree and have no stat data. Git then leaves them out of `add`, `commit` and `stash`,
# and refuses, by name, a switch that would change one.
here=${0%/*}
real=$(PATH=${PATH//$here:/} type -P git) || exit 127

options=()
while [ $# -gt 0 ]; do
    case $1 in
    -C | -c | --git-dir | --work-tree | --namespace) options+=("$1" "${2-}") && shift && shift ;;
    -*) options+=("$1") && shift ;;
    *) break ;;
    esac
done
git() { "$real" "${options[@]}" "$@"; }

case ${1-} in
add | am | checkout | cherry-pick | commit | merge | pull | rebase | reset | restore | revert | stash | switch) ;;
status | diff) [ -s "$here/hidden" ] && looks=yes || exec "$real" "${options[@]}" "$@" ;;
*) exec "$real" "${options[@]}" "$@" ;;
esac
top=$(git rev-parse --show-toplevel 2>/dev/null) || exec "$real" "${options[@]}" "$@"

scratch=$(mktemp -d) || exit
held=()
while IFS= read -r -d '' path; do
    [[ $path == "$top"/* ]] && held+=(":(top,literal)${path#"$top"/}")
done < <(cat "$here/frozen" "$here/hidden")

# A hidden file that is not tracked cannot be read, so it counts as ignored.
cat "$(git config --path core.excludesFile || echo ~/.config/git/ignore)" >"$scratch/ignore" 2>/dev/null
while IFS= read -r -d '' path; do
    [[ $path == "$top"/* ]] && printf '\n%s\n' "${path#"$top"}" | sed 's/[][*?\\ ]/\\&/g'
done <"$here/hidden" >>"$scratch/ignore"
[ -s "$here/hidden" ] && options+=(-c "core.excludesFile=$scratch/ignore")

if [ -n "${looks-}" ] && cp -p "$(git rev-parse --path-format=absolute --git-path index)" "$scratch/index" 2>/dev/null; then
    export GIT_INDEX_FILE=$scratch/index
fi
# Only entries that are merged, and that the user has not marked.
: >"$scratch/entries"
[ ${#held[@]} -gt 0 ] && git -C "$top" ls-files -z -v --stage -- "${held[@]}" | sed -zn 's/^H \([0-7]* [0-9a-f]* 0\t\)/\1/p' >"$scratch/entries"
mark() { cut -z -f2- "$scratch/entries" | git -C "$top" update-index -z "$1" --stdin; }

finish() {
    if [ -s "$scratch/entries" ]; then
        mark --no-skip-worktree 2>/dev/null
        git update-index -q --refresh >/dev/null 2>&1
    fi
    rm -rf "$scratch"
}
trap finish EXIT
if [ -s "$scratch/entries" ]; then
    git -C "$top" update-index -z --index-info <"$scratch/entries" && mark --skip-worktree || exit
fi
git "$@"

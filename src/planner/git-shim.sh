#!/bin/bash
# Stands in for git where the sandbox holds files in a work tree read-only or hidden.
#
# Git cannot update such a file, so it would stage the difference as a change. While a command runs, their index
# entries are marked skip-worktree and have no stat data. Git then leaves them out of `add`, `commit` and `stash`,
# and refuses, by name, a merge that would change one.
here=/.corral/shims
real=$0
if [ "$real" = $here/git ]; then
    real=$(PATH=${PATH//$here:/} type -P git) || { echo "git: command not found" >&2 && exit 127; }
fi
for covered in /usr/bin/git /usr/local/bin/git; do
    [[ $real -ef $covered && -e $here/real$covered ]] && real=$here/real$covered
done
# Git's other names are links to it, and it also calls itself.
[[ ${0##*/} == git && -z ${CORRAL_IN_GIT-} ]] || exec -a "${0##*/}" "$real" "$@"

options=()
while [ $# -gt 0 ]; do
    case $1 in
    -C | -c | --git-dir | --work-tree | --namespace) options+=("$1" "${2-}") && shift && shift ;;
    -*) options+=("$1") && shift ;;
    *) break ;;
    esac
done
git() { CORRAL_IN_GIT=1 "$real" "${options[@]}" "$@"; }
pass() { exec "$real" "${options[@]}" "$@"; }

words=("$@")
case ${1-} in
'' | branch | cat-file | config | log | ls-files | rev-parse | show) pass "$@" ;;
*) read -ra alias < <(git config "alias.$1" 2>/dev/null) && words=("${alias[@]}" "${@:2}") ;;
esac
case ${words[0]} in
add | am | checkout | cherry-pick | commit | merge | pull | rebase | reset | restore | revert | stage | stash | switch | '!'*) ;;
status | diff) [ -s $here/hidden ] || pass "$@" && looks=yes ;;
*) pass "$@" ;;
esac
top=$(git rev-parse --show-toplevel 2>/dev/null) || pass "$@"

held=()
while IFS= read -r -d '' path; do
    [[ $path == "$top"/* ]] && held+=(":(top,literal)${path#"$top"/}")
done < <(cat $here/frozen $here/hidden)
# In a subdirectory of the work tree, all the rest of it is read-only.
part=$(<$here/part)
[[ $part == "$top"/* ]] || part=
[[ ${#held[@]} -gt 0 || -n $part ]] || pass "$@"

# Prints the commit that the command would bring into the work tree, if it names exactly one.
destination() {
    local operands=() replaces=
    [ "$1" = reset ] || replaces=yes
    while shift && [ $# -gt 0 ]; do
        case $1 in
        --hard | --merge | --keep) replaces=yes ;;
        -b | -B | -c | -C | -s | -X | --create | --force-create | --orphan) shift ;;
        -m) [ "${words[0]}" = merge ] && shift ;;
        -p | --patch) return ;;
        -) operands+=('@{-1}') ;;
        -*) ;;
        *) operands+=("$1") ;;
        esac
    done
    [[ -n $replaces && ${#operands[@]} == 1 ]] || return
    git rev-parse -q --verify "${operands[0]}^{commit}" ||
        git for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/${operands[0]}"
}
# Prints the files outside the workspace that the command would change.
changed_elsewhere() {
    local commit operands=() rest=(':(top)' ":(top,exclude,literal)${part#"$top"/}")
    for word in "${@:2}"; do [[ $word == -* ]] || operands+=("$word"); done
    case $1 in
    checkout | switch) commit=$(destination "$@") && git diff-tree -r --name-only HEAD "$commit" -- "${rest[@]}" ;;
    reset) commit=$(destination "$@") && git diff --name-only --no-relative "$commit" -- "${rest[@]}" ;;
    merge | rebase) commit=$(destination "$@") && git diff --name-only --no-relative "HEAD...$commit" -- "${rest[@]}" ;;
    pull) git fetch -q "${operands[@]}" && git diff --name-only --no-relative HEAD...FETCH_HEAD -- "${rest[@]}" ;;
    cherry-pick | revert) [ ${#operands[@]} = 0 ] || git show --format= --name-only "${operands[@]}" -- "${rest[@]}" ;;
    stash) [[ ${operands[0]-push} != push || " $* " == *' -- '* ]] || git diff --name-only HEAD -- "${rest[@]}" ;;
    esac 2>/dev/null | head -n 20
}
if [ -n "$part" ] && names=$(changed_elsewhere "${words[@]}") && [ -n "$names" ]; then
    printf 'corral: git %s would change files outside the workspace. Start at %s, or add it with --add-dir.\n%s\n' "${words[0]}" "$top" "$names" >&2
    exit 1
fi
[ ${#held[@]} -gt 0 ] || pass "$@"

# Git's own refusal can be forced, and does not cover a new file in a directory that is held.
if [[ ${words[0]} =~ ^(checkout|switch|reset|merge|rebase)$ ]] && commit=$(destination "${words[@]}") && [ -n "$commit" ]; then
    base=HEAD
    [[ ${words[0]} =~ ^(merge|rebase)$ ]] && base=$(git merge-base HEAD "$commit")
    names=$(git diff-tree -r --name-only "$base" "$commit" -- "${held[@]}" 2>/dev/null | head -n 20)
    if [ -n "$names" ]; then
        printf 'corral: git %s would change files that the policy holds. Run it outside the sandbox.\n%s\n' "${words[0]}" "$names" >&2
        exit 1
    fi
fi

scratch=$(mktemp -d) || exit
# A hidden file that is not tracked cannot be read, so it counts as ignored. Nor could a stash remove a frozen one.
ignored=("$here/hidden")
[ "${words[0]}" = stash ] && ignored+=("$here/frozen")
cat "$(git config --path core.excludesFile || echo ~/.config/git/ignore)" >"$scratch/ignore" 2>/dev/null
while IFS= read -r -d '' path; do
    [[ $path == "$top"/* ]] && printf '\n%s\n' "${path#"$top"}"
done < <(cat "${ignored[@]}") | sed 's/[][*?\\ ]/\\&/g' >>"$scratch/ignore"
options+=(-c "core.excludesFile=$scratch/ignore")

if [ -n "${looks-}" ]; then
    cp -p "$(git rev-parse --path-format=absolute --git-path index)" "$scratch/index" 2>/dev/null
    export GIT_INDEX_FILE=$scratch/index
fi
listed() { git -C "$top" ls-files -z --stage "$@" -- "${held[@]}"; }
listed | sort -z >"$scratch/before"
# Only entries that are merged, and that the user has not marked.
listed -v | sed -zn 's/^H \([0-7]* [0-9a-f]* 0\t\)/\1/p' >"$scratch/entries"
mark() { git -C "$top" update-index -z "$1" --stdin; }

# Prints the entries, less those from `git add -N`. These are listed as empty files, and would be written back as such.
with_content() {
    local -A added
    grep -qzE '^[0-7]+ (e69de29bb2d1|473a0f4c3be8)' "$scratch/entries" || { cat "$scratch/entries" && return; }
    while IFS= read -r -d '' name; do
        added[$name]=yes
    done < <(git -C "$top" diff-index -z --cached --name-only --ita-invisible-in-index "$(git hash-object -t tree /dev/null)" -- "${held[@]}")
    while IFS= read -r -d '' entry; do
        [ -z "${added[${entry#*$'\t'}]-}" ] || printf '%s\0' "$entry"
    done <"$scratch/entries"
}
unmark() {
    comm -z -12 <(cut -z -f2- "$scratch/entries" | sort -z) <(listed | cut -z -f2- | sort -z) | mark --no-skip-worktree
}
finish() {
    if [[ -z ${looks-} && -s $scratch/entries ]]; then
        # Another git may hold the index's lock for a moment.
        for _ in {1..20}; do
            unmark 2>/dev/null && break
            sleep 0.05
        done
        git update-index -q --refresh >/dev/null 2>&1
        listed | sort -z | comm -z -23 "$scratch/before" - | cut -z -f2- | while IFS= read -r -d '' name; do
            git -C "$top" diff-files --quiet -- ":(literal)$name" 2>/dev/null ||
                printf 'corral: the policy holds %q, so git could not update it. Outside the sandbox, run git restore on it.\n' "$name" >&2
        done
    fi
    rm -rf "$scratch" "$marks"
}
# The supervisor warns if this is left behind.
marks=/.corral/git/marks-${scratch##*.}
trap finish EXIT
if [ -s "$scratch/entries" ]; then
    [ -n "${looks-}" ] || : 2>/dev/null >"$marks"
    with_content >"$scratch/written"
    git -C "$top" update-index -z --index-info <"$scratch/written" || exit
    cut -z -f2- "$scratch/entries" | mark --skip-worktree || exit
fi
git "$@"

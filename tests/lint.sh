#!/usr/bin/env bash
# Runs the linters named, or all: layers clang-format clang-tidy ruff mypy shellcheck biome.
# BWSURVEY_BUILD names the build directory, whose compile_commands.json clang-tidy reads.
# shellcheck disable=SC2317  # the lint_ functions are called by name
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${BWSURVEY_BUILD:-$root/build}")
PATH=$build/venv/bin:$build/tools/bin:$PATH
cd "$root"

lint_clang-format() {
    find src kernels tests \( -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' \) -print0 |
        xargs -0 clang-format-22 --dry-run --Werror
}

lint_clang-tidy() {
    sed -n 's/^ *"file": "\(.*\.c\)",\?$/\1/p' "$build/compile_commands.json" | sort -u |
        xargs -d '\n' -n 4 -P "$(nproc)" clang-tidy-22 -p "$build" --quiet 2>&1 |
        sed '/ warnings\? generated\.$/d'
}

lint_ruff() {
    ruff check . && ruff format --check .
}

lint_mypy() {
    (cd analysis && mypy --strict --cache-dir "$build/mypy" -p bwsurvey_analyze)
}

lint_shellcheck() {
    grep -rIlZE '^(#!.*\b(ba)?sh$|# shellcheck shell=)' src jobs tests .ci |
        xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR:jobs
}

# The report's scripts share their top-level names, so they are linted concatenated, as in the page.
lint_biome() {
    local directory=$build/biome
    mkdir -p -- "$directory" && cp analysis/biome.json "$directory" &&
        cat analysis/bwsurvey_analyze/report/assets/*.js >"$directory/page.js" &&
        (cd "$directory" && biome lint --error-on-warnings page.js)
}

# Prints "a b" for each module a of the layer that includes the header of its module b. A module is
# a source file and the header of the same name.
list_includes() {
    grep -rE "^#include \"$1/" "src/$1" | sed -E 's|^src/(.*)\.[ch]:#include "(.*)\.h".*|\1 \2|'
}

# A layer includes only the layers before it in CMakeLists.txt, and its modules form no cycle.
lint_layers() {
    local layer layers allowed=kernels status=0
    layers=$(sed -n 's/^set(layers \(.*\))$/\1/p' CMakeLists.txt)
    for layer in src/*/; do
        [[ " $layers " == *" $(basename "$layer") "* ]] ||
            { echo "$layer is not in the list of layers in CMakeLists.txt" && status=1; }
    done
    for layer in $layers; do
        [[ -d src/$layer ]] || continue
        allowed+="|$layer"
        ! grep -rnE '^#include "[a-z_]+/' "src/$layer" | grep -vE "#include \"($allowed)/" || status=1
        tsort < <(list_includes "$layer") >/dev/null || status=1
    done
    return "$status"
}

(($#)) || set -- layers clang-format clang-tidy ruff mypy shellcheck biome
status=0
for linter; do
    if ! declare -F "lint_$linter" >/dev/null; then
        echo "lint.sh: unknown linter '$linter'" >&2
        exit 2
    elif [[ $linter != layers ]] && ! command -v "${linter/%clang-*/$linter-22}" >/dev/null; then
        echo "skipped: $linter is not installed"
        # CTest reads 77 as a skip. CI must have every tool.
        if [[ ${CI-} ]]; then status=1; elif ((status == 0)); then status=77; fi
    elif "lint_$linter"; then
        echo "$linter: clean"
    else
        status=1
    fi
done
exit "$status"

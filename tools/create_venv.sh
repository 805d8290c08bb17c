#!/bin/sh
# Creates .venv with the interpreter that .python-version names. uv downloads it if it is missing.
version=$(cat .python-version)

has_expected_version() {
    .venv/bin/python --version | grep -q "^Python $version\."
}

create_with_python() {
    "python$version" -m venv --clear .venv
}

create_with_uv() {
    "$1" venv --quiet --clear --seed --python "$version" .venv
}

create_with_temporary_uv() (
    directory=$(mktemp -d)
    trap 'rm -rf "$directory"' EXIT
    # Outside the checkout, where pyenv does not read .python-version.
    (cd "$directory" && python3 -m venv uv && uv/bin/python -m pip install --quiet uv) &&
        create_with_uv "$directory/uv/bin/uv"
)

if ! { has_expected_version || create_with_python || create_with_uv uv || create_with_temporary_uv; } >/dev/null 2>&1; then
    rm -rf .venv
    echo "Install Python $version or uv (https://docs.astral.sh/uv/), then repeat this command." >&2
    exit 1
fi

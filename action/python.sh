# shellcheck shell=bash disable=SC2034
# Sourced by the action's steps. Sets `python` and `install_cli`, without changing the Python of the job's own steps.

python=${OWN_PYTHON:-$SETUP_PYTHON}
if [[ -z $OWN_PYTHON && -n $SETUP_PYTHON ]]; then
    # setup-python's builds find libpython only in a hosted runner's tool folder. Anywhere else they need
    # this variable, which `update-environment: false` leaves unset.
    export LD_LIBRARY_PATH=${SETUP_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

# Its argument is the extra, `[local]`, or empty.
install_cli() {
    "$RUNNER_TEMP/signaldb/bin/pip" install --quiet ${SETUP_PYTHON:+"--cache-dir=$RUNNER_TEMP/signaldb-pip"} \
        -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH/cli$1"
}

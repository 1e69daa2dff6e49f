# shellcheck shell=bash disable=SC2034
# Sourced by the action's steps. Sets `python`, without changing the Python of the job's own steps.

python=${OWN_PYTHON:-$SETUP_PYTHON}
if [[ -z $OWN_PYTHON && -n $SETUP_PYTHON ]]; then
    # setup-python's builds find libpython only in a hosted runner's tool folder. Anywhere else they need
    # this variable, which `update-environment: false` leaves unset.
    export LD_LIBRARY_PATH=${SETUP_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

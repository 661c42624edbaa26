# redirect.sh PATH COMMAND...: executes the command, reading the pipe PATH.in and appending to PATH.out.
path=$1
shift
# Opened for writing too, the pipe never blocks and never ends.
exec "$@" <>"$path.in" >>"$path.out"

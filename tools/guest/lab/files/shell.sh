# shell.sh FILE: a shell that lives long and wakes often. When the file has content, it runs nproc.
mkfifo "$1.never"
while :; do
    read -rt 0.5 <>"$1.never"
    [ -s "$1" ] && : >"$1" && nproc
done

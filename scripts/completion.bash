# shellcheck shell=bash
# Completion for bash. The program knows its own commands and flags.
_halay() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _halay halay

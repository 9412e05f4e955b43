#compdef halay
# Completion for zsh. The program knows its own commands and flags.
local -a offered
offered=(${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (( $#offered )); then compadd -a offered; else _files; fi

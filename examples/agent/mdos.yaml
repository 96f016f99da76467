# Where Claude Code's own installer puts it.
tools: [~/.local/bin, ~/.local/share/claude]
secrets:
  ANTHROPIC_API_KEY: {file: ~/.config/mdos/anthropic}

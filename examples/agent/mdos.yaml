# Where Claude Code's own installer puts it.
tools: [~/.local/bin, ~/.local/share/claude]
models:
  sonnet: {api: anthropic, model: claude-sonnet-5-6, key: ANTHROPIC_API_KEY, price: {input: 3, output: 15}}
secrets:
  ANTHROPIC_API_KEY: {file: ~/.config/mdos/anthropic}

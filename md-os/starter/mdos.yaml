# This file marks an mdos root. Every setting is optional.

# workspace: ~/vault
# timezone: Europe/Berlin
# jobs: 4
# ignore: ["templates/**"]
# tools: [~/.local/bin]
# signing_key: ~/.config/mdos/key

# This file marks an mdos root. Every setting is optional.

objects: packed           # stores mdos's own copies of results in a few large files, which suits Git
retention: {auto: true}   # removes logs after 30 days, and copies of outdated results after 90

# workspace: ~/vault
# timezone: Europe/Berlin
# jobs: 4
# ignore: ["templates/**"]
# tools: [~/.local/bin]
# models: {default: {api: openai, url: "http://127.0.0.1:11434/v1", model: qwen3}}
# signing_key: ~/.config/mdos/key

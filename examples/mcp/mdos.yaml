# After: npm install --prefix ~/.local/mcp @modelcontextprotocol/server-filesystem
tools: [~/.local/mcp/node_modules/.bin, ~/.local/mcp]

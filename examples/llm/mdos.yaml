# Ollama's address. Any server with an OpenAI-style API will do.
models:
  default: {api: openai, url: "http://127.0.0.1:11434/v1", model: qwen3, price: 0}
